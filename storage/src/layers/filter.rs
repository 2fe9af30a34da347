//! `filter`: asks what is missing, and sends only that.

use std::sync::Arc;

use async_trait::async_trait;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section};
use replay_model::ObjectType::{Directory, Release, Revision, SkippedContent};

use crate::{Entry, Layer, LayerFactory, Refusal, Storage};

pub(crate) struct Config;

impl LayerFactory for Config {
    fn read(_: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self)
    }

    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(Filter(inner)))
    }

    fn suits_fill(&self) -> bool {
        true
    }
}

pub(super) struct Filter(pub(super) Arc<dyn Storage>);

#[async_trait]
impl Layer for Filter {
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
