//! `record_references`: stores the edges that start at each object.

use std::sync::Arc;

use async_trait::async_trait;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section};

use crate::{Entry, Layer, LayerFactory, Reason, Refusal, Storage};

pub(crate) struct Config;

impl LayerFactory for Config {
    fn read(_: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self)
    }

    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(RecordReferences(inner)))
    }

    fn adds_references(&self) -> bool {
        true
    }
}

pub(super) struct RecordReferences(pub(super) Arc<dyn Storage>);

#[async_trait]
impl Layer for RecordReferences {
    fn inner(&self) -> &dyn Storage {
        &*self.0
    }

    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let (mut edges, mut refusals) = (Vec::new(), Vec::new());
        for (index, entry) in batch.iter().enumerate() {
            if let Err(error) = entry.references(&mut edges) {
                refusals.push(Refusal::new(
                    index,
                    Reason::Unacceptable,
                    format!("refused by `record_references`: {error}"),
                ));
            }
        }
        // In one order for all writers, so that they do not deadlock.
        edges.sort_unstable();
        edges.dedup();
        // The edges go first: once an object is stored, `filter` keeps it from coming here again.
        if !edges.is_empty() {
            self.0.add_references(&edges).await?;
        }
        self.pass_on_others(batch, refusals).await
    }
}
