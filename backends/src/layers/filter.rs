//! `filter`: asks what is missing, and sends only that.

use std::sync::Arc;

use async_trait::async_trait;
use replay_model::ObjectType::{Directory, Release, Revision, SkippedContent};

use super::intercept::Intercept;
use crate::{Entry, Error, Refusal, Storage};

pub(crate) struct Filter(Arc<dyn Storage>);

impl Filter {
    pub(crate) fn new(inner: Arc<dyn Storage>) -> Self {
        Self(inner)
    }
}

#[async_trait]
impl Intercept for Filter {
    fn inner(&self) -> &dyn Storage {
        &*self.0
    }

    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        // For the other types, asking costs as much as writing.
        match batch.first().map(|entry| entry.object_type()) {
            Some(Directory | Revision | Release | SkippedContent) => {
                self.pass_on(batch, &self.0.to_add(batch).await?).await
            }
            _ => self.0.add(batch).await,
        }
    }
}
