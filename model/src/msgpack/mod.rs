//! The journal's msgpack dialect. Reading goes up from [`frame`] (sizes) over [`cursor`] (values) to [`field`] (records).

mod cursor;
mod field;
mod frame;
mod write;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

pub use cursor::MAX_DEPTH;
pub(crate) use cursor::{Cursor, Token};
pub(crate) use field::{Field, Unknown};
pub(crate) use frame::{Frame, FrameError};
pub(crate) use write::{AsMap, Encode, RecordWriter, write_array_head};

const EXT_POSITIVE_INT: i8 = 1;
const EXT_NEGATIVE_INT: i8 = 2;
const EXT_TIMESTAMP: i8 = -1;

/// When a map's key repeats, the last value wins and takes the first one's place.
pub(crate) fn merge_repeated_keys<K, V, I: Hash + Eq>(pairs: Vec<(K, V)>, identity: impl Fn(&K) -> I) -> Vec<(K, V)> {
    let mut places = HashMap::with_capacity(pairs.len());
    let mut merged: Vec<(K, V)> = Vec::with_capacity(pairs.len());
    for (key, value) in pairs {
        match places.entry(identity(&key)) {
            Entry::Vacant(place) => {
                place.insert(merged.len());
                merged.push((key, value));
            }
            Entry::Occupied(place) => merged[*place.get()].1 = value,
        }
    }
    merged
}
