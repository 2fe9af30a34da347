//! Walks through a database's records a page at a time, without holding up the server.

use replay_common::Error;
use replay_engine::failures::RecordKey;

use crate::redis_client::Redis;

const PAGE: usize = 1000;

/// The keys come in no order. One may come twice, if the database shrinks meanwhile.
pub(crate) struct Scan<'a> {
    redis: &'a Redis,
    /// `None` after the last page.
    cursor: Option<u64>,
}

impl Redis {
    pub(crate) fn scan(&self) -> Scan<'_> {
        Scan { redis: self, cursor: Some(0) }
    }
}

impl Scan<'_> {
    /// The next page, which may be empty, without other programs' keys. After an error it may be asked for again.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<RecordKey>>, Error> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let mut command = redis::cmd("SCAN");
        command.arg(cursor).arg("COUNT").arg(PAGE);
        let (cursor, keys): (u64, Vec<Vec<u8>>) = self.redis.query(&command).await?;
        self.cursor = (cursor != 0).then_some(cursor);
        Ok(Some(keys.iter().filter_map(|key| RecordKey::parse(key)).collect()))
    }
}
