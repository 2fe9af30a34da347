//! Where replayed objects go: the [`Storage`] trait, a folder per backend, and the layers in front of them.
//!
//! Nothing here knows of offsets or failure records. [`StorageConfig`] turns a config's `storage` section into a storage.

mod cassandra;
mod config;
mod error;
mod implied;
pub mod kafka;
mod layers;
mod memory;
mod noop;
mod outage;
mod postgresql;
mod remote;
pub mod settings;
mod sqlite;
mod storage;
mod tls;
mod trial;

pub use config::StorageConfig;
pub use error::{Error, ErrorKind};
pub use layers::{Deadlines, Persistent, Tenacity};
pub use outage::{Outages, Patience};
pub use storage::{Access, Entry, Reason, Refusal, Storage};
pub use trial::Trial;
