//! Copies topics and group offsets from one Kafka cluster to another, whatever their payload.
//!
//! The source is only read. All state is on the target: a [`claims`] entry says whose copy a topic is, the commits of the
//! link's group say how far it is, and each record's [`stamp`] says where it was. A link runs as one [`job`] of three
//! threads: [`topics`] decides what is copied and prepares the target, [`copying`] moves records in transactions, and
//! [`groups`] translates the commits of consumers.

mod choice;
mod claims;
mod cluster;
mod config;
mod copying;
mod groups;
mod inspection;
mod job;
mod names;
mod patterns;
mod stamp;
mod topics;

use replay_backends::{Error, ErrorKind};

pub(crate) use choice::LinkChoice;
pub(crate) use config::{Link, MirrorConfig, Registry, Schemas, Site};
pub(crate) use inspection::{Inspector, Outcome};
pub(crate) use job::Job;
pub(crate) use names::Skip;

/// The blocking loops that run a link, each of which returns once the job is stopped. Only the first has work to finish.
pub(crate) const THREADS: [Thread; 3] = [copying::run, topics::run, groups::run];
type Thread = fn(&Job) -> Result<(), Error>;

fn outage(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Outage, message)
}
