//! `journal_writer`: publishes what is new to the backend, before the backend stores it.
//!
//! In that order a crash can only publish an object twice. In the other, it would be stored and never published.

mod config;
mod stream;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use replay_model::ObjectType;
use tokio::sync::OnceCell;

pub(crate) use self::config::Config;
use self::stream::StreamWriter;
use super::intercept::Intercept;
use crate::batch::picked;
use crate::implied::implied_by;
use crate::kafka::{Destination, Publisher};
use crate::{Access, Entry, Error, Reason, Refusal, Storage};

pub(crate) struct JournalWriter {
    inner: Arc<dyn Storage>,
    sink: Sink,
}

enum Sink {
    /// Connected at first use.
    Kafka(Box<Destination>, OnceCell<Publisher>),
    Stream(StreamWriter),
    /// Nothing could read a journal in memory, so none is kept.
    Memory,
}

impl Config {
    pub(crate) fn takes_standard_output(&self) -> bool {
        matches!(self, Self::Stream(path) if path.as_os_str() == stream::STANDARD_OUTPUT)
    }

    pub(crate) fn wrap(&self, inner: Arc<dyn Storage>) -> JournalWriter {
        let sink = match self {
            Self::Kafka(destination) => Sink::Kafka(destination.clone().into(), OnceCell::new()),
            Self::Stream(path) => Sink::Stream(StreamWriter::new(path.clone())),
            Self::Memory => Sink::Memory,
        };
        JournalWriter { inner, sink }
    }
}

async fn connected<'a>(destination: &Destination, publisher: &'a OnceCell<Publisher>) -> Result<&'a Publisher, Error> {
    publisher.get_or_try_init(async || Publisher::new(destination.clone())).await
}

impl JournalWriter {
    /// Publishes the objects that the backend lacks, each key once. Refusals name places in `batch`.
    async fn publish_new(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let missing = self.inner.missing(batch).await?;
        let mut seen = HashSet::new();
        let first_places: Vec<usize> =
            missing.iter().copied().filter(|&index| seen.insert(batch[index].key())).collect();
        let new = picked(batch, &first_places);
        let refusals = match &self.sink {
            _ if new.is_empty() => Vec::new(),
            Sink::Kafka(destination, publisher) => connected(destination, publisher).await?.publish(&new).await?,
            Sink::Stream(writer) => writer.append(&new).await.and(Ok(Vec::new()))?,
            Sink::Memory => Vec::new(),
        };
        if refusals.is_empty() {
            return Ok(refusals);
        }
        // Nothing may be stored under a key that was not published.
        let refused: HashMap<_, _> = refusals.into_iter().map(|refusal| (new[refusal.index].key(), refusal)).collect();
        let refusal = |index: usize| Some(Refusal { index, ..refused.get(&batch[index].key())?.clone() });
        Ok(missing.into_iter().filter_map(refusal).collect())
    }

    /// Publishes objects that each stand for a place in a batch, and notes the first refusal of each place.
    async fn publish_for(
        &self,
        objects: Vec<(usize, Entry)>,
        refusals: &mut HashMap<usize, Refusal>,
    ) -> Result<(), Error> {
        let (places, objects): (Vec<usize>, Vec<Entry>) =
            objects.into_iter().filter(|(place, _)| !refusals.contains_key(place)).unzip();
        for refusal in self.publish_new(&objects).await? {
            let index = places[refusal.index];
            refusals.insert(index, Refusal { index, ..refusal });
        }
        Ok(())
    }
}

#[async_trait]
impl Intercept for JournalWriter {
    fn inner(&self) -> &dyn Storage {
        &*self.inner
    }

    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let (mut implied, mut refusals) = (Vec::new(), HashMap::new());
        for (index, entry) in batch.iter().enumerate() {
            match implied_by(entry) {
                Ok(objects) => implied.extend(objects.into_iter().map(|object| (index, Arc::new(object)))),
                Err(why) => drop(refusals.insert(index, Refusal::new(index, Reason::Unacceptable, why))),
            }
        }
        // The backend adds these by itself, and they would not be new when their own messages come.
        for object_type in [ObjectType::Origin, ObjectType::MetadataAuthority, ObjectType::MetadataFetcher] {
            let objects = implied.iter().filter(move |(_, object)| object.object_type() == object_type);
            self.publish_for(objects.cloned().collect(), &mut refusals).await?;
        }
        self.publish_for(batch.iter().cloned().enumerate().collect(), &mut refusals).await?;
        self.pass_on_others(batch, refusals.into_values().collect()).await
    }

    async fn check_layer(&self, access: Access) -> Result<(), Error> {
        match &self.sink {
            Sink::Kafka(destination, publisher) if access == Access::Write => {
                connected(destination, publisher).await?.check().await
            }
            Sink::Stream(writer) if access == Access::Write => writer.append(&[]).await,
            _ => Ok(()),
        }
    }
}
