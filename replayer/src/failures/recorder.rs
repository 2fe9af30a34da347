//! Makes a failure durable: always an ERROR line, and a record in Redis if there is one.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{TimeDelta, Utc};
use replay_backends::{Error, ErrorKind, Outages};

use super::Failure;
use super::record::Record;
use crate::journal::Message;

/// Where records are kept.
#[async_trait]
pub(crate) trait Reporter: Send + Sync {
    /// One attempt to store `value` durably. Returns false, having changed nothing, if `key` is taken.
    async fn put_new(&self, key: &str, value: &str) -> Result<bool, Error>;

    /// Whether `key` is known to have `value`.
    async fn holds(&self, _key: &str, _value: &str) -> bool {
        false
    }
}

pub(crate) struct Recorder {
    pub reporter: Option<Arc<dyn Reporter>>,
    pub outages: Outages,
}

impl Recorder {
    /// Waits out the reporter's outages, so it fails only on a wrong set-up.
    pub(crate) async fn record(&self, message: &Message, failure: &Failure) -> Result<(), Error> {
        let record = Record::new(message, failure);
        let id = record.id.as_ref().map_or_else(String::new, |id| format!(" {id}"));
        tracing::error!("{}{id} at {} was not stored: {failure}", message.object_type, message.place());
        let Some(reporter) = &self.reporter else { return Ok(()) };

        let cannot = |error: Error| error.context(format!("cannot record the failure at {}", message.place()));
        let value = record.yaml().map_err(|error| cannot(Error::from_source(ErrorKind::Setup, &error)))?;
        let mut patience = self.outages.patience("Redis");
        let (mut time, mut has_failed) = (Utc::now(), false);
        loop {
            match reporter.put_new(&record.key(time), &value).await {
                Ok(true) => break,
                // An attempt whose answer was lost may have landed.
                Ok(false) if has_failed && reporter.holds(&record.key(time), &value).await => break,
                Ok(false) => time += TimeDelta::microseconds(1),
                Err(error) if error.kind() == ErrorKind::Setup => return Err(cannot(error)),
                Err(error) => {
                    has_failed = true;
                    tokio::time::sleep(patience.failed(&error)).await;
                }
            }
        }
        patience.succeeded();
        Ok(())
    }
}
