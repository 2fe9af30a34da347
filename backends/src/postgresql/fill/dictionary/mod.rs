//! Stands in for a unique index: it says of many keys at once which are new, and gives each its id. Its calls block.
//!
//! It is far larger than memory, so it is never asked for one key. [`Questions`] spreads a window's keys over buckets.
//! Then each bucket's keys go into a hash table, past which that bucket of every [`segment`] is read.
//!
//! A new key's id is its place among all questions ever asked. So ids have gaps, and keys that were first seen
//! together stay neighbours, although the buckets are handled one after another.

mod buckets;
mod record;
mod segment;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

use hashbrown::HashTable;

use self::buckets::{Buckets, Reader};
use self::record::BUCKETS;
pub(super) use self::record::{Key, RECORD_BYTES};
use self::segment::SegmentWriter;

/// What a key may take in a hash table that is growing.
const TABLE_BYTES_PER_KEY: usize = 96;
const ORDER_BLOCK: usize = 64 << 10;

/// Half of `memory` is for one bucket's hash table.
pub(super) fn most_questions(memory: usize) -> u64 {
    ((memory / 2 / TABLE_BYTES_PER_KEY) as u64).saturating_mul(BUCKETS as u64)
}

pub(super) fn memory_for(questions: u64) -> u64 {
    questions / BUCKETS as u64 * 2 * TABLE_BYTES_PER_KEY as u64
}

/// The other half is for the buffers of up to four [`Questions`] or [`Answers`].
fn block_size(memory: usize) -> usize {
    (memory / 8 / BUCKETS).clamp(RECORD_BYTES, 1 << 20)
}

pub(super) struct Questions {
    /// Each key, with the id that it gets if it is new.
    keys: Buckets,
    /// The bucket of each question.
    order: Buckets,
    /// Empty until they are resolved.
    ids: Buckets,
    first_id: i64,
    next_id: i64,
}

pub(super) struct Resolved {
    order: Buckets,
    ids: Buckets,
    first_id: i64,
    /// For the next window.
    pub(super) next_id: i64,
    /// `None` if no key was new, and so there is no such file.
    pub(super) segment_size: Option<u64>,
}

impl Questions {
    /// `first_id` must be above every id in the dictionary.
    pub(super) fn new(folder: &Path, memory: usize, first_id: i64) -> io::Result<Self> {
        let buckets = || Buckets::new(folder, BUCKETS, block_size(memory));
        let order = Buckets::new(folder, 1, ORDER_BLOCK)?;
        Ok(Self { keys: buckets()?, order, ids: buckets()?, first_id, next_id: first_id })
    }

    #[inline]
    pub(super) fn ask(&mut self, key: Key) -> io::Result<()> {
        self.keys.push(key.bucket(), record::encode(key, self.next_id))?;
        self.next_id += 1;
        self.order.push(0, (key.bucket() as u16).to_le_bytes())
    }

    /// Frees the buffers.
    pub(super) fn close(&mut self) -> io::Result<()> {
        self.keys.close_all().and(self.order.close_all())
    }

    /// Looks the keys up in `segments`, and writes the new ones to `new_segment`. `report` gets the share that is done,
    /// and may stop the work.
    pub(super) fn resolve(
        mut self,
        segments: &[PathBuf],
        new_segment: &Path,
        mut report: impl FnMut(f64) -> io::Result<()>,
    ) -> io::Result<Resolved> {
        self.close()?;
        let Self { keys, order, mut ids, first_id, next_id } = self;
        let mut new_segment = SegmentWriter::create(new_segment)?;
        let (mut table, mut buffer, mut new) = (HashTable::<(Key, i64)>::new(), Vec::new(), Vec::new());
        for bucket in 0..BUCKETS {
            report(bucket as f64 / BUCKETS as f64)?;
            table.clear();
            each_record(keys.reader(bucket), |key, id| {
                table.entry(key.1, |(known, _)| *known == key, |(known, _)| known.1).or_insert((key, id));
                Ok(())
            })?;
            for segment in if table.is_empty() { &[] } else { segments } {
                segment::read_bucket(segment, bucket, &mut buffer, |key, stored_id| {
                    if let Some((_, id)) = table.find_mut(key.1, |(known, _)| *known == key) {
                        *id = stored_id;
                    }
                })?;
            }
            new.clear();
            each_record(keys.reader(bucket), |key, own_id| {
                let (_, id) = *table.find(key.1, |(known, _)| *known == key).ok_or(io::ErrorKind::InvalidData)?;
                if id == own_id {
                    new.push(record::encode(key, id));
                }
                ids.push(bucket, id.to_le_bytes())
            })?;
            ids.close(bucket)?;
            new_segment.write(&new)?;
            new_segment.end_bucket();
        }
        Ok(Resolved { order, ids, first_id, next_id, segment_size: new_segment.finish()? })
    }
}

fn each_record(mut reader: Reader, mut each: impl FnMut(Key, i64) -> io::Result<()>) -> io::Result<()> {
    while let Some((key, id)) = reader.next()?.as_ref().map(record::decode) {
        each(key, id)?;
    }
    Ok(())
}

impl Resolved {
    /// In the order of asking.
    pub(super) fn answers(&self) -> Answers<'_> {
        let ids = (0..BUCKETS).map(|bucket| self.ids.reader(bucket)).collect();
        Answers { order: self.order.reader(0), ids, own_id: self.first_id }
    }
}

pub(super) struct Answers<'a> {
    order: Reader<'a>,
    ids: Vec<Reader<'a>>,
    own_id: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Answer {
    pub(super) id: i64,
    /// True for the first question of a key that no segment had.
    pub(super) is_new: bool,
}

impl Answers<'_> {
    #[inline]
    pub(super) fn next(&mut self) -> io::Result<Answer> {
        let bucket = u16::from_le_bytes(self.order.next()?.ok_or(io::ErrorKind::UnexpectedEof)?);
        let ids = self.ids.get_mut(usize::from(bucket)).ok_or(io::ErrorKind::InvalidData)?;
        let id = i64::from_le_bytes(ids.next()?.ok_or(io::ErrorKind::UnexpectedEof)?);
        self.own_id += 1;
        Ok(Answer { id, is_new: id == self.own_id - 1 })
    }
}

/// Keys whose ids are known, on their way into a segment.
pub(super) struct KnownKeys {
    keys: Buckets,
    pub(super) count: u64,
}

impl KnownKeys {
    pub(super) fn new(folder: &Path, memory: usize) -> io::Result<Self> {
        Ok(Self { keys: Buckets::new(folder, BUCKETS, block_size(memory))?, count: 0 })
    }

    pub(super) fn push(&mut self, key: Key, id: i64) -> io::Result<()> {
        self.count += 1;
        self.keys.push(key.bucket(), record::encode(key, id))
    }

    /// Returns the file's size, or `None` if there was no key.
    pub(super) fn into_segment(mut self, path: &Path) -> io::Result<Option<u64>> {
        self.keys.close_all()?;
        let mut segment = SegmentWriter::create(path)?;
        for bucket in 0..BUCKETS {
            each_record(self.keys.reader(bucket), |key, id| segment.write(&[record::encode(key, id)]))?;
            segment.end_bucket();
        }
        segment.finish()
    }
}
