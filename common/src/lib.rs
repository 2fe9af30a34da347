//! What the crates of `replay` share: the error kinds, outages and retries, the settings reader, TLS and counters.
//!
//! It is internal. What a backend needs of it, `replay-storage` exports.

mod atomic_file;
mod error;
mod outage;
pub mod retry;
pub mod settings;
mod tally;
pub mod text;
#[cfg(feature = "tls")]
pub mod tls;

pub use atomic_file::{AtomicFile, sync_folder_of};
pub use error::{Error, ErrorKind, Usage};
pub use outage::{Backoff, Outages};
pub use tally::{Counts, Headline, Tally, Vocabulary};
