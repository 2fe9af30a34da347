//! Notices a storage that has lost what the group has committed, as after a restore or an asynchronous failover.
//!
//! The storage is asked for the objects of a few messages from just before the commits. The [coverage](replay_kafka::Coverage)
//! in each commit says which of those were never stored. Nothing is written to the storage.

mod bisection;
mod check;
mod checked_journal;
mod evidence;
mod findings;
mod monitor;
mod rewind;

pub use check::LossCheck;
pub use evidence::Certainty;
pub use findings::{Findings, Loss};
pub use monitor::LossMonitor;
