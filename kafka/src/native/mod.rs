//! What librdkafka offers and the `rdkafka` crate has no sound binding for. Each function copies its answer into plain
//! values, so no pointer leaves this module.
#![allow(unsafe_code)]

mod acls;
mod flush;
mod groups;
mod records;
mod request;
mod settings;
mod topics;

pub use acls::{Acl, Operation, Pattern, ResourceKind};
pub use flush::flush;
pub use groups::GroupListing;
pub use records::{headers, leader_epoch};
pub use topics::TopicDetails;
