//! `cls: noop`.

use std::sync::Arc;

use async_trait::async_trait;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section};
use replay_model::Reference;

use crate::{Access, BackendFactory, Check, Entry, Refusal, Storage};

/// The backend that keeps nothing, for measuring everything else.
pub struct Noop;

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

impl BackendFactory for Noop {
    fn read(_: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self)
    }

    fn describe(&self) -> String {
        String::new()
    }

    fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(Self))
    }

    fn check(&self, _: bool) -> Check<'_> {
        Box::pin(async { Ok("it keeps nothing after the run") })
    }

    fn is_durable(&self) -> bool {
        false
    }
}
