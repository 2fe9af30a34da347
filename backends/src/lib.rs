//! The backends and layers of `replay` that need a server or a file. Each is a Cargo feature of its own name.
//!
//! They register as any other crate's do: see [`replay_storage`].

#[cfg(feature = "blocking")]
mod blocking;
#[cfg(feature = "cassandra")]
mod cassandra;
#[cfg(any(feature = "cassandra", feature = "remote"))]
mod cql_errors;
mod first_release;
#[cfg(any(feature = "postgresql", feature = "remote", feature = "sqlite"))]
mod hashed_names;
#[cfg(feature = "remote")]
mod http;
#[cfg(feature = "journal_writer")]
mod journal_writer;
#[cfg(feature = "kafka")]
pub mod kafka;
mod objstorage;
#[cfg(feature = "postgresql")]
mod postgresql;
mod registry;
#[cfg(feature = "remote")]
mod remote;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use first_release::*;
pub use registry::registry;
