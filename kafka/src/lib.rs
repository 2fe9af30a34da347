//! What the jobs of `replay` ask of a Kafka cluster: clients and their settings, topics, offsets, groups and short scans.
//!
//! It is internal. Its calls block, none joins a consumer group, and [`errors`] says what each of Kafka's errors means.

mod admin;
mod answers;
mod client;
mod cluster;
mod coverage;
pub mod errors;
mod excerpts;
mod fetching;
mod group;
mod leaders;
mod names;
mod native;
mod note;
mod observer;
mod oidc;
mod partition;
mod properties;
mod scanner;
mod timeout;
mod versions;

pub use admin::{Admin, Described, TopicSettings};
pub use answers::{Answers, Reason, Unavailable, first_few};
pub use client::{Client, standalone_consumer};
pub use cluster::{Cluster, Listing, RawCommit};
pub use coverage::{Coverage, Expectation};
pub use errors::client_error;
pub use excerpts::{Record, read_excerpts, read_fingerprints};
pub use fetching::{LARGEST_MESSAGE, bound_fetches, keep_offsets_ours};
pub use group::{Group, GroupMember, GroupState, Position, Positions, StartAt};
pub use leaders::fetch_metadata;
pub use names::{Affixes, TopicNames};
pub use native::{Acl, GroupListing, Operation, Pattern, ResourceKind, TopicDetails, flush, headers, leader_epoch};
pub use note::{Commit, Commits, Fingerprint, LastCheck, Note};
pub use observer::{Observed, Observer};
pub use partition::{Offsets, Partition, Spans, native_list, offsets_of};
pub use properties::Properties;
pub use scanner::{Scan, Scanner};
pub use versions::fences_by_generation;
