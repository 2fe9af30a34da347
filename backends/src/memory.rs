use crate::{Access, Entry, Error, Refusal, Storage};

#[derive(Default)]
pub(crate) struct Memory {}

#[async_trait::async_trait]
impl Storage for Memory {
    async fn add(&self, _: &[Entry]) -> Result<Vec<Refusal>, Error> {
        todo!()
    }
    async fn missing(&self, _: &[Entry]) -> Result<Vec<usize>, Error> {
        todo!()
    }
    async fn add_references(&self, _: &[replay_model::Reference]) -> Result<(), Error> {
        todo!()
    }
    async fn check(&self, _: Access) -> Result<(), Error> {
        todo!()
    }
}
