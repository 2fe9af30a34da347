//! What every Kafka client of the program shares: its settings, its log, and how it tells an outage from a wrong set-up.

mod destination;
mod observer;
mod properties;
mod publisher;

pub use destination::{Destination, Outgoing};
pub use observer::{Observer, client_error};
pub use properties::Properties;
pub use publisher::Publisher;
