//! Publishes objects to a journal, for `journal_writer` and for `replay publish`.

mod destination;
mod producer;
mod publisher;
mod receipt;

pub use destination::{Destination, Outgoing};
pub use publisher::Publisher;
#[cfg(feature = "journal_writer")]
pub(crate) use publisher::Receipts;
// Release 0.1.0 had these here.
pub use replay_kafka::{Observer, Properties, client_error};
