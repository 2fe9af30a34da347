//! Writes, reads and deletes records.

use async_trait::async_trait;
use replay_common::Error;
use replay_engine::failures::{RecordKey, Reporter, Stored};

use crate::redis_client::Redis;

/// Redis answers a larger value by closing the connection, which would pass for an outage.
const LARGEST_VALUE: usize = 512 << 20;

impl Redis {
    /// Leaves out the keys that are gone, or hold something other than a string.
    pub(crate) async fn fetch(&self, keys: Vec<RecordKey>) -> Result<Vec<Stored>, Error> {
        let texts: Vec<&str> = keys.iter().map(|key| key.text.as_str()).collect();
        let values: Vec<Option<Vec<u8>>> = self.query(redis::cmd("MGET").arg(texts)).await?;
        Ok(keys.into_iter().zip(values).filter_map(|(key, value)| Some(Stored::new(key, value?.into()))).collect())
    }

    /// Writes a record, unless its key is taken.
    pub(crate) async fn put_unless_taken(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.query(redis::cmd("SET").arg(key).arg(value).arg("NX")).await
    }

    /// Returns how many there were.
    pub(crate) async fn delete(&self, keys: &[String]) -> Result<u64, Error> {
        if keys.is_empty() { Ok(0) } else { self.query(redis::cmd("DEL").arg(keys)).await }
    }
}

#[async_trait]
impl Reporter for Redis {
    async fn put_new(&self, key: &str, value: &str) -> Result<bool, Error> {
        if value.len() > LARGEST_VALUE {
            let remedy = "Run once without `replayer.error_reporter`, so that the log is this message's record.";
            return Err(Error::setup("the record is larger than the 512 MiB that Redis accepts", remedy));
        }
        Ok(self.query::<Option<String>>(redis::cmd("SET").arg(key).arg(value).arg("NX")).await?.is_some())
    }

    async fn holds(&self, key: &str, value: &str) -> bool {
        let stored = self.query::<Vec<Option<Vec<u8>>>>(redis::cmd("MGET").arg(key)).await;
        stored.is_ok_and(|stored| stored.iter().flatten().any(|stored| stored == value.as_bytes()))
    }
}
