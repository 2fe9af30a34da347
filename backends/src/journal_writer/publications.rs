//! What was published and may not be stored yet, so that no retry and no concurrent batch publishes it again.
//!
//! A key is remembered while a caller holds an object that has or implies it, since only then can a call be repeated.
//! A batch that is given up unstored, as in a rebalance, may be read again, so a bounded number of those keys stay longer.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use replay_model::Object;
use replay_storage::Entry;
use tokio::time::Instant;

use crate::kafka::Receipts;

const MOST_ABANDONED: usize = 100_000;
const ABANDONED_FOR: Duration = Duration::from_secs(3600);
const SMALLEST_SWEEP: usize = 4096;

/// How far the publishing of one key has come.
#[derive(Default)]
pub(super) struct Publication {
    pub(super) receipts: Receipts,
    pub(super) begun: Flag,
    /// A stream holds it, or Kafka has answered for it.
    pub(super) done: Flag,
    /// The backend has stored or refused it.
    pub(super) settled: Flag,
}

#[derive(Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    pub(super) fn set(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

struct Record {
    publication: Arc<Publication>,
    holders: Vec<Weak<Object>>,
    used: Instant,
}

impl Record {
    fn new() -> Self {
        Self { publication: Arc::default(), holders: Vec::new(), used: Instant::now() }
    }

    fn is_held(&self) -> bool {
        self.holders.iter().any(|holder| holder.strong_count() > 0)
    }

    fn is_needed(&self) -> bool {
        let Publication { begun, settled, .. } = &*self.publication;
        self.is_held() || (begun.is_set() && !settled.is_set() && self.used.elapsed() < ABANDONED_FOR)
    }
}

/// A keyed hash of 128 bits stands for a key, which may be of any length.
type Digest = [u64; 2];

#[derive(Default)]
pub(super) struct Publications {
    records: HashMap<Digest, Record>,
    hashers: [RandomState; 2],
    sweep_at: usize,
}

impl Publications {
    /// The publication of `object`'s key, kept for as long as `holder` lives.
    pub(super) fn hold(&mut self, object: &Object, holder: &Entry) -> Arc<Publication> {
        if self.records.len() >= self.sweep_at {
            self.sweep();
        }
        let record = self.records.entry(self.digest(object)).or_insert_with(Record::new);
        if !record.is_needed() {
            *record = Record::new();
        }
        let holder = Arc::downgrade(holder);
        record.holders.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&holder));
        record.holders.push(holder);
        record.used = Instant::now();
        record.publication.clone()
    }

    /// Whether the journal was given `object` and has not answered.
    pub(super) fn is_awaited(&self, object: &Object) -> bool {
        let publication = self.records.get(&self.digest(object)).map(|record| &record.publication);
        publication.is_some_and(|it| it.begun.is_set() && !it.done.is_set())
    }

    fn digest(&self, object: &Object) -> Digest {
        let key = (object.object_type(), object.key());
        self.hashers.each_ref().map(|hasher| hasher.hash_one(&key))
    }

    fn sweep(&mut self) {
        self.records.retain(|_, record| record.is_needed());
        let abandoned = self.records.iter().filter(|(_, record)| !record.is_held());
        let mut abandoned: Vec<_> = abandoned.map(|(digest, record)| (record.used, *digest)).collect();
        abandoned.sort_unstable();
        for (_, digest) in abandoned.iter().rev().skip(MOST_ABANDONED) {
            self.records.remove(digest);
        }
        self.sweep_at = SMALLEST_SWEEP.max(2 * self.records.len());
    }
}

#[cfg(test)]
mod tests {
    use replay_model::MetadataFetcher;

    use super::*;

    #[test]
    fn memory_is_bounded_whether_objects_are_stored_or_abandoned() {
        for (count, is_stored, most) in [(20_000, true, SMALLEST_SWEEP), (140_000, false, MOST_ABANDONED)] {
            let mut publications = Publications::default();
            for number in 0..count {
                let (name, version) = (number.to_string().into(), "1".into());
                let object: Entry = Arc::new(MetadataFetcher { name, version, metadata: None }.into());
                let publication = publications.hold(&object, &object);
                publication.begun.set();
                if is_stored {
                    publication.settled.set();
                }
                assert!(publications.records.len() <= if is_stored { most } else { 2 * most });
            }
            publications.sweep();
            assert_eq!(publications.records.len(), if is_stored { 0 } else { most });
        }
    }
}
