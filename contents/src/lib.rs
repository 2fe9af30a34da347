//! Copies files between object storages, and lets no wrong one through. It is internal, and knows nothing of Kafka.
//!
//! A [`Store`] is one object storage behind a `throttle`, which sets how many requests are in flight. A `conversion`
//! takes a file's bytes from one compression to another through a `codec`, and checks its `digests` on the way. The
//! [`Copier`] tries the sources in turn, and writes to each destination that lacks the file.

mod budget;
mod codec;
mod conversion;
mod copier;
mod digests;
mod observer;
mod pacer;
mod store;
mod stores;
mod throttle;
mod window;

pub use copier::{Copier, Outcome, Permit, Setback, Targets};
pub use digests::{File, Flaw};
pub use observer::{Observer, Operation};
pub use store::{Condition, Limits, Store};
pub use stores::Stores;
