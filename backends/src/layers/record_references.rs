//! `record_references`: stores the edges that start at each object.

use std::sync::Arc;

use async_trait::async_trait;

use super::intercept::Intercept;
use crate::{Entry, Error, Reason, Refusal, Storage};

pub(crate) struct RecordReferences(Arc<dyn Storage>);

impl RecordReferences {
    pub(crate) fn new(inner: Arc<dyn Storage>) -> Self {
        Self(inner)
    }
}

#[async_trait]
impl Intercept for RecordReferences {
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
