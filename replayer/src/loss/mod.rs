//! Notices a storage that has lost what the group has committed, as after a restore or an asynchronous failover.
//!
//! The storage is asked for the objects of a few messages from just before the commits. The [coverage](crate::kafka::Coverage)
//! in each commit says which of those were never stored. Nothing is written to the storage.

mod bisection;
mod check;
mod checked_journal;
mod evidence;
mod findings;
mod rewind;
mod watch;

pub(crate) use check::LossCheck;
pub(crate) use evidence::Certainty;
pub(crate) use findings::{Findings, Loss};
pub(crate) use watch::Watch;
