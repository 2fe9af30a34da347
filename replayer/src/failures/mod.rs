//! The failure records in Redis. Their format is the engine's.

mod filter;
mod records;
mod scan;

pub(crate) use filter::{Filter, RecordName, Selection, Subjects};
