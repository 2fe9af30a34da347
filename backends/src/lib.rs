//! Where replayed objects go: the [`Storage`] trait, a folder per backend, and the layers in front of them.
//!
//! Nothing here knows of offsets or failure records. [`StorageConfig`] turns a config's `storage` section into a storage.

mod batch;
mod cassandra;
mod config;
mod error;
mod hashed_names;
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

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use config::StorageConfig;
pub use error::{Error, ErrorKind};
pub use layers::{Deadlines, Persistent, Tenacity};
pub use outage::{Outages, Patience};
pub use storage::{Access, Entry, Reason, Refusal, Storage};
pub use trial::Trial;

/// A panic elsewhere ends the run anyway, so a poisoned lock need not cause a second one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
