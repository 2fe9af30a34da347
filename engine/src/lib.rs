//! Moves the messages of a journal into a storage, and commits an offset only when all before it are stored or recorded.
//!
//! A [`journal`] brings messages, [`batches`] groups them and keeps the ledger of offsets, and a [`handler`] stores each
//! batch and records its [`failures`]. It is internal.

pub mod batches;
pub mod failures;
pub mod handler;
pub mod journal;
pub mod loss;
#[cfg(test)]
mod simulation;
mod statsd;
pub mod storm;
pub mod takedowns;

pub use statsd::Statsd;
