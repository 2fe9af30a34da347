use crate::{Access, Entry, Error, Refusal, Storage};

pub(crate) struct RecordReferences;

impl RecordReferences {
    pub(crate) fn new(_: std::sync::Arc<dyn Storage>) -> Self {
        todo!()
    }
}

#[async_trait::async_trait]
impl Storage for RecordReferences {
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
