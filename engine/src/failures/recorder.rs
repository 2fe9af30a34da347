//! Makes a failure durable: always an ERROR line, and a record in Redis if there is one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use chrono::{TimeDelta, Utc};
use replay_common::{Error, ErrorKind, Outages};

use super::Failure;
use super::record::Record;
use crate::journal::Message;

/// Where records are kept.
#[async_trait]
pub trait Reporter: Send + Sync {
    /// One attempt to store `value` durably. Returns false, having changed nothing, if `key` is taken.
    async fn put_new(&self, key: &str, value: &str) -> Result<bool, Error>;

    /// Whether `key` is known to have `value`.
    async fn holds(&self, _key: &str, _value: &str) -> bool {
        false
    }
}

pub struct Recorder {
    pub reporter: Option<Arc<dyn Reporter>>,
    pub outages: Outages,
}

impl Recorder {
    /// Waits out the reporter's outages, so it fails only on a wrong set-up.
    pub async fn record(&self, message: &Message, failure: &Failure) -> Result<(), Error> {
        self.put(Record::new(message, failure), message, failure).await
    }

    /// The same, for a message that does not name its file. Storing the content's row does not settle this record.
    pub async fn record_unnamed_file(&self, message: &Message, failure: &Failure) -> Result<(), Error> {
        self.put(Record::of_file(message, failure), message, failure).await
    }

    async fn put(&self, record: Record, message: &Message, failure: &Failure) -> Result<(), Error> {
        let id = record.id.as_ref().map_or_else(String::new, |id| format!(" {id}"));
        tracing::error!("{}{id} at {} was not stored: {failure}", record.type_name, message.place());
        let Some(reporter) = &self.reporter else { return Ok(()) };

        let cannot = |error: Error| error.context(format!("cannot record the failure at {}", message.place()));
        let value = record.yaml().map_err(|error| cannot(Error::from_source(ErrorKind::Setup, &error)))?;
        let (mut time, attempts) = (Utc::now(), AtomicUsize::new(0));
        loop {
            let key = record.key(time);
            let put = || async {
                let is_repeat = attempts.fetch_add(1, Ordering::Relaxed) > 0;
                // An attempt whose answer was lost may have been stored.
                Ok(reporter.put_new(&key, &value).await? || (is_repeat && reporter.holds(&key, &value).await))
            };
            if self.outages.retry("Redis", put).await.map_err(cannot)? {
                return Ok(());
            }
            time += TimeDelta::microseconds(1);
            attempts.store(0, Ordering::Relaxed);
        }
    }
}
