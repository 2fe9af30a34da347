//! `journal_writer`: publishes what is new to the backend, before the backend stores it.
//!
//! In that order a crash can only publish an object twice. In the other, it would be stored and never published.

mod config;
mod publications;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use replay_common::settings::{ConfigError, Section};
use replay_common::{Error, ErrorKind};
use replay_model::ObjectType;
use replay_storage::{Access, Check, Entry, Layer, LayerFactory, Reason, Refusal, Storage, check_file, implied_by};
use tokio::sync::OnceCell;

pub(crate) use self::config::Config;
use self::publications::{Publication, Publications};
use self::stream::StreamWriter;
use crate::kafka::{Destination, Publisher};

struct JournalWriter {
    inner: Arc<dyn Storage>,
    sink: Sink,
    publications: Mutex<Publications>,
}

/// The first object of a call with some key.
struct Candidate {
    object: Entry,
    publication: Arc<Publication>,
    /// The places in the batch that have or imply the key.
    places: Vec<usize>,
}

enum Sink {
    /// Connected at first use.
    Kafka(Box<Destination>, OnceCell<Publisher>),
    Stream(StreamWriter),
    /// Nothing could read a journal in memory, so none is kept.
    Memory,
}

impl LayerFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        Self::from_keys(keys)
    }

    fn describe(&self) -> String {
        self.to_string()
    }

    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(JournalWriter::new(self, inner)))
    }

    fn check(&self) -> Option<Check<'_>> {
        match self {
            Self::Kafka(destination) => Some(Box::pin(async {
                Publisher::new(destination.clone())?.check().await.and(Ok("the brokers answer"))
            })),
            Self::Stream(path) if !self.takes_standard_output() => {
                Some(Box::pin(async { check_file(path, "output_stream") }))
            }
            Self::Stream(_) | Self::Memory => None,
        }
    }

    fn takes_standard_output(&self) -> bool {
        matches!(self, Self::Stream(path) if path.as_os_str() == stream::STANDARD_OUTPUT)
    }
}

async fn connected<'a>(destination: &Destination, publisher: &'a OnceCell<Publisher>) -> Result<&'a Publisher, Error> {
    publisher.get_or_try_init(async || Publisher::new(destination.clone())).await
}

impl JournalWriter {
    fn new(config: &Config, inner: Arc<dyn Storage>) -> Self {
        let sink = match config {
            Config::Kafka(destination) => Sink::Kafka(destination.clone().into(), OnceCell::new()),
            Config::Stream(path) => Sink::Stream(StreamWriter::new(path.clone())),
            Config::Memory => Sink::Memory,
        };
        Self { inner, sink, publications: Mutex::default() }
    }

    /// Call it before the backend is asked. Else another batch could store a key and forget it, and we would publish it again.
    fn candidates(&self, batch: &[Entry], objects: impl Iterator<Item = (usize, Entry)>) -> Vec<Candidate> {
        let (mut candidates, mut by_key) = (Vec::new(), HashMap::new());
        let mut publications = self.publications.lock();
        for (place, object) in objects {
            let index = *by_key.entry(object.key()).or_insert_with(|| {
                let publication = publications.hold(&object, &batch[place]);
                candidates.push(Candidate { object, publication, places: Vec::new() });
                candidates.len() - 1
            });
            candidates[index].places.push(place);
        }
        candidates
    }

    /// Publishes the objects that the backend lacks, and notes the refusals by their places in the batch.
    async fn publish_new(&self, candidates: &[Candidate], refusals: &mut HashMap<usize, Refusal>) -> Result<(), Error> {
        if candidates.is_empty() {
            return Ok(());
        }
        let objects: Vec<Entry> = candidates.iter().map(|it| it.object.clone()).collect();
        let new: Vec<&Candidate> = self.inner.missing(&objects).await?.into_iter().map(|it| &candidates[it]).collect();
        new.iter().for_each(|it| it.publication.begun.set());
        let refused = match &self.sink {
            _ if new.is_empty() => Vec::new(),
            Sink::Kafka(destination, publisher) => {
                let new: Vec<_> = new.iter().map(|it| (&it.object, &it.publication.receipts)).collect();
                connected(destination, publisher).await?.publish(&new).await?
            }
            Sink::Stream(writer) => {
                let new = new.iter().map(|it| (it.object.clone(), it.publication.clone())).collect();
                writer.append(new).await.and(Ok(Vec::new()))?
            }
            Sink::Memory => Vec::new(),
        };
        new.iter().for_each(|it| it.publication.done.set());
        // Nothing may be stored under a key that was not published.
        for refusal in refused {
            refusals
                .extend(new[refusal.index].places.iter().map(|&index| (index, Refusal { index, ..refusal.clone() })));
        }
        Ok(())
    }
}

#[async_trait]
impl Layer for JournalWriter {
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
        let of_type = |object_type| implied.iter().filter(|(_, it)| it.object_type() == object_type).cloned().collect();
        let implied = [ObjectType::Origin, ObjectType::MetadataAuthority, ObjectType::MetadataFetcher].map(of_type);
        let mut published = Vec::new();
        for objects in implied.into_iter().chain([Vec::from_iter(batch.iter().cloned().enumerate())]) {
            let candidates = self.candidates(batch, objects.into_iter().filter(|(it, _)| !refusals.contains_key(it)));
            self.publish_new(&candidates, &mut refusals).await?;
            published.extend(candidates);
        }
        let outcome = self.pass_on_others(batch, refusals.into_values().collect()).await;
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Refused) {
            published.iter().for_each(|it| it.publication.settled.set());
        }
        outcome
    }

    /// One partition of the journal may be away while the others take their objects.
    fn check_layer_for(&self, object: &Entry) -> Result<(), Error> {
        let (implied, publications) = (implied_by(object).unwrap_or_default(), self.publications.lock());
        match implied.iter().chain([&**object]).any(|object| publications.is_awaited(object)) {
            true => Err(Error::new(ErrorKind::Outage, "the `journal_writer` has no acknowledgement yet")),
            false => Ok(()),
        }
    }

    async fn check_layer(&self, access: Access) -> Result<(), Error> {
        match &self.sink {
            Sink::Kafka(destination, publisher) if access == Access::Write => {
                connected(destination, publisher).await?.check().await
            }
            Sink::Stream(writer) if access == Access::Write => writer.append(Vec::new()).await,
            _ => Ok(()),
        }
    }
}
