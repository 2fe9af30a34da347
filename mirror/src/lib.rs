//! Copies topics and group offsets from one Kafka cluster to another, whatever their payload.
//!
//! The source is only read. All state is on the target: a claim (`claims`) says whose copy a topic is, the commits of
//! the link's group say how far it is (`progress`), and each record's stamp (`stamp`) says where it was. A link runs as
//! three threads: `topics` decides what is copied and prepares the target, `copying` moves records in transactions, and
//! `groups` translates the commits of consumers and brings the access rules along.
//!
//! Read a [`MirrorConfig`], then [`run`] its links, or look at them with an [`Inspector`]. A [`Waiter`], [`compare()`] and
//! [`finish()`] build on that.

mod access;
mod allocator;
mod claims;
mod cluster;
mod compare;
mod config;
mod copies;
mod copying;
mod finish;
mod gauges;
mod groups;
mod inspection;
mod names;
mod patterns;
mod progress;
mod running_link;
pub mod schemas;
mod stamp;
mod supervisor;
mod topics;
mod wait;

pub use access::AccessPlan;
pub use compare::{Comparison, Counts, Difference, compare};
pub use config::{ClusterConfig, Link, MirrorConfig, Registry, Schemas};
pub use finish::{Finished, finish};
pub use groups::{GroupState, GroupStatus, Groups};
pub use inspection::{Inspection, Inspector, Outcome, Problem, StoppedPartition};
pub use names::Skip;
use replay_common::{Error, ErrorKind};
pub use running_link::RunningLink;
pub use supervisor::run;
pub use topics::SettingDifference;
pub use wait::Waiter;

fn outage(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Outage, message)
}
