//! The backend that keeps nothing, for measuring everything else.

use async_trait::async_trait;
use replay_model::Reference;

use crate::{Access, Entry, Error, Refusal, Storage};

pub(crate) struct Noop;

#[async_trait]
impl Storage for Noop {
    async fn add(&self, _: &[Entry]) -> Result<Vec<Refusal>, Error> {
        Ok(Vec::new())
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        Ok((0..batch.len()).collect())
    }

    async fn add_references(&self, _: &[Reference]) -> Result<(), Error> {
        Ok(())
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }
}
