//! Adds origins, and keeps each one's `next_visit_id` above its visits: a loader would otherwise overwrite one.
//!
//! Workers of origins, visits and statuses race for the same row, so it is only ever written conditionally.

use std::time::Duration;

use foldhash::HashMap;
use replay_common::{Error, ErrorKind};
use scylla::value::{CqlValue, Row as Reply};

use super::cluster::{self, Cluster};
use super::layout::origin_key;
use super::lookup::{self, Found};
use super::row::Row;
use super::statements::CounterStatements;

/// With [`PAUSE`], enough to outlast a clock that is some seconds ahead of the server's.
const MOST_ROUNDS: u32 = 24;
const PAUSE: Duration = Duration::from_millis(10);

/// What was last seen of an origin.
#[derive(Clone, Copy)]
enum Seen {
    NoRow,
    Counter(Option<i32>),
}

impl Seen {
    fn among(found: &Found, key: &Row) -> Self {
        let number = |bytes: &[u8]| bytes.try_into().ok().map(i32::from_be_bytes);
        found.get(key.key()).map_or(Self::NoRow, |counter| Self::Counter(counter.as_deref().and_then(number)))
    }
}

/// The highest of the counters that are given for each URL.
pub(super) fn highest<'a>(origins: impl Iterator<Item = (&'a str, i32)>) -> HashMap<&'a str, i32> {
    let mut counters = HashMap::default();
    for (url, least) in origins {
        let counter = counters.entry(url).or_insert(least);
        *counter = least.max(*counter);
    }
    counters
}

/// `wanted` maps a URL to the least that its counter must be.
pub(super) async fn ensure(cluster: &Cluster, wanted: HashMap<&str, i32>) -> Result<(), Error> {
    let keys: Vec<Row> = wanted.keys().map(|url| origin_key(url)).collect();
    // A read costs a sixth of a conditional write, and usually spares it.
    let found = lookup::find(cluster, keys.iter().collect()).await?;
    let mut tasks =
        wanted.iter().zip(&keys).map(|((url, least), key)| raise(cluster, url, *least, Seen::among(&found, key)));
    cluster.run_all(&mut tasks).await.map(drop)
}

async fn raise(cluster: &Cluster, url: &str, mut least: i32, mut seen: Seen) -> Result<(), Error> {
    let CounterStatements { create, swap, .. } = &cluster.counter;
    for round in 0..MOST_ROUNDS {
        match seen {
            Seen::Counter(Some(counter)) if counter >= least => return Ok(()),
            Seen::Counter(None) => least = least.max(after_stored_visits(cluster, url).await?),
            _ => {}
        }
        if round > 1 {
            tokio::time::sleep(PAUSE * round).await;
        }
        let key = origin_key(url);
        let reply = match seen {
            Seen::NoRow => cluster.read(create, key.clone().with(url).with(least.to_be_bytes()), None).await?,
            Seen::Counter(counter) => cluster.read(swap, (url, least, key.first_value(), counter), None).await?,
        };
        let counter_at = reply.column_specs().get_by_name("next_visit_id").map(|(index, _)| index);
        let columns = cluster::rows::<Reply>(&reply)?.pop().unwrap_or_default().columns;
        seen = match (columns.first(), seen) {
            (Some(Some(CqlValue::Boolean(true))), Seen::NoRow) => return Ok(()),
            // A conditional write has the server's timestamp, so a plain insert from a fast clock can override it.
            (Some(Some(CqlValue::Boolean(true))), _) => Seen::among(&lookup::find(cluster, vec![&key]).await?, &key),
            // A conditional write that was not applied returns the row, if there is one.
            _ => match counter_at.and_then(|index| columns.get(index)) {
                Some(counter) => Seen::Counter(counter.as_ref().and_then(CqlValue::as_int)),
                None => Seen::NoRow,
            },
        };
    }
    Err(Error::new(ErrorKind::Outage, "an origin's `next_visit_id` does not stay raised; are all clocks in step?"))
}

/// What the counter must be in an origin's row that has none.
async fn after_stored_visits(cluster: &Cluster, url: &str) -> Result<i32, Error> {
    if url.is_empty() {
        // No visit can have an empty key.
        return Ok(1);
    }
    let reply = cluster.read(&cluster.counter.highest_visit, (url,), None).await?;
    let highest = cluster::rows::<(i64,)>(&reply)?.pop().map_or(0, |(visit,)| visit.max(0));
    Ok(i32::try_from(highest).unwrap_or(i32::MAX).saturating_add(1))
}
