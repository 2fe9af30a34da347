//! Keeps what a person has removed out of the storage, and out of the failure records.

use std::sync::Arc;

use async_trait::async_trait;
use replay_common::{Error, ErrorKind};
use replay_engine::failures::{RecordKey, Reporter, Stored};
use replay_engine::takedowns::{held_back, owner, owner_of_message};
use replay_model::{Swhid, SwhidKind};
use replay_storage::{Ability, Entry, Layer, Reader, Refusal, Storage};

use super::gate::{Gate, Write};

/// It stands just inside `Retrying`, so that each try asks the register again, and no layer publishes what is removed.
pub(crate) struct Guard {
    gate: Arc<Gate>,
    inner: Arc<dyn Storage>,
    reader: Option<Arc<dyn Reader>>,
}

impl Guard {
    /// Without a gate this is `inner` itself. `reader` is that of its backend, unless that only stages objects.
    pub(crate) fn around(
        inner: Arc<dyn Storage>,
        gate: Option<&Arc<Gate>>,
        reader: Option<Arc<dyn Reader>>,
    ) -> Arc<dyn Storage> {
        match gate {
            Some(gate) => Arc::new(Self { gate: gate.clone(), inner, reader }),
            None => inner,
        }
    }

    async fn write(&self, batch: &[Entry], write: &Write) -> Result<Vec<Refusal>, Error> {
        let removed = (0..batch.len()).filter(|index| write.is_removed(*index)).map(held_back).collect();
        let refusals = self.pass_on_others(batch, removed).await?;
        let is_back =
            |index: &usize| write.is_no_longer_removed(*index) && refusals.iter().all(|it| it.index != *index);
        self.uncover(&Vec::from_iter((0..batch.len()).filter(is_back).map(|index| batch[index].clone()))).await?;
        Ok(refusals)
    }

    /// Cassandra dates an anonymised row back, so a recent deletion hides it. A replacement has the present time.
    async fn uncover(&self, added: &[Entry]) -> Result<(), Error> {
        let can_replace = |reader: &&Arc<dyn Reader>| {
            added.first().is_some_and(|object| reader.lacks(Ability::Replace, object.object_type()).is_none())
        };
        let Some(reader) = self.reader.as_ref().filter(can_replace) else { return Ok(()) };
        let mut hidden = Vec::from_iter(self.inner.missing(added).await?.into_iter().map(|index| added[index].clone()));
        hidden.sort_by_cached_key(|object| object.key());
        hidden.dedup_by_key(|object| object.key());
        reader.replace(&hidden).await.map(drop)
    }
}

fn owners(batch: &[Entry]) -> Vec<Option<Swhid>> {
    batch.iter().map(|object| owner(object)).collect()
}

#[async_trait]
impl Layer for Guard {
    fn inner(&self) -> &dyn Storage {
        &*self.inner
    }

    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let write = self.gate.begin(&owners(batch)).await?;
        match self.write(batch, &write).await {
            Ok(refusals) => self.gate.end(&write, batch).await.and(Ok(refusals)),
            // It may yet take effect, so removals wait out its deadline.
            Err(error) if error.kind() == ErrorKind::Suspect => Err(error),
            Err(error) => {
                self.gate.end(&write, &[]).await.ok();
                Err(error)
            }
        }
    }

    async fn refusals(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let removed = self.gate.removed(&owners(batch)).await?;
        Ok((0..batch.len()).filter(|index| removed[*index]).map(held_back).collect())
    }
}

pub(crate) struct GuardedReporter {
    pub gate: Arc<Gate>,
    pub inner: Arc<dyn Reporter>,
}

#[async_trait]
impl Reporter for GuardedReporter {
    async fn put_new(&self, key: &str, value: &str) -> Result<bool, Error> {
        let record = RecordKey::parse(key.as_bytes()).map(|key| Stored { key, value: value.to_owned().into() });
        let write = self.gate.begin(&[record.as_ref().and_then(owner_of_record)]).await?;
        let outcome = if write.is_removed(0) {
            tracing::info!("that failure gets no record, as a takedown has removed its object");
            Ok(true)
        } else {
            self.inner.put_new(key, value).await
        };
        self.gate.end(&write, &[]).await.and(outcome)
    }

    async fn holds(&self, key: &str, value: &str) -> bool {
        self.inner.holds(key, value).await
    }
}

/// The SWHID whose removal takes a failure record along.
pub(crate) fn owner_of_record(record: &Stored) -> Option<Swhid> {
    let RecordKey { object_type, id, .. } = &record.key;
    let by_key = || Swhid::new(SwhidKind::of(*object_type)?, &hex::decode(id.as_ref()?).ok()?);
    record.message().ok().and_then(|message| owner_of_message(*object_type, &message)).or_else(by_key)
}
