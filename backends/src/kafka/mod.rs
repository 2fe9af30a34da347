//! What every Kafka client of the program shares: its settings, its login, its log, and how it tells an outage from a wrong set-up.

mod client;
mod destination;
mod observer;
mod oidc;
mod producer;
mod properties;
mod publisher;
mod receipt;

pub use client::Client;
pub use destination::{Destination, Outgoing};
pub use observer::{Observed, Observer, client_error};
pub use properties::Properties;
pub use publisher::Publisher;
pub(crate) use publisher::Receipts;
