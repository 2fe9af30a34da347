//! A key's hash and its id, as the dictionary's files hold them.

/// A window's distinct keys must fit in memory one bucket at a time.
pub(super) const BUCKETS: usize = 1024;
pub(in crate::postgresql::fill) const RECORD_BYTES: usize = 24;

/// A keyed 128-bit hash. Among 120 billion keys, two share one with a chance of 1 in 10¹⁶.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::postgresql::fill) struct Key(pub u64, pub u64);

impl Key {
    pub(super) fn bucket(self) -> usize {
        self.0 as usize % BUCKETS
    }
}

#[inline]
pub(super) fn encode(key: Key, id: i64) -> [u8; RECORD_BYTES] {
    let mut record = [0; RECORD_BYTES];
    record.copy_from_slice([key.0.to_le_bytes(), key.1.to_le_bytes(), id.to_le_bytes()].as_flattened());
    record
}

#[inline]
pub(super) fn decode(record: &[u8; RECORD_BYTES]) -> (Key, i64) {
    let words = record.as_chunks().0;
    (Key(u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])), i64::from_le_bytes(words[2]))
}
