//! The items that release 0.1.0 had in this crate, under the names that they had then.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

pub use replay_common::{Backoff as Patience, Error, ErrorKind, Outages, settings};
#[cfg(feature = "kafka")]
pub use replay_kafka::observed_context;
use replay_storage::Pipeline;
pub use replay_storage::{
    Access, Check as Trial, Deadlines, Entry, Reason, Refusal, Retrying as Persistent, Storage, Tenacity,
};
use settings::{ConfigError, FromSetting, Section, Setting};

/// A [`Pipeline`] of the built-in [`registry`](crate::registry). Each method is the pipeline's.
#[derive(Debug)]
pub struct StorageConfig(Pipeline);

impl StorageConfig {
    pub fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        self.0.open()
    }

    pub fn trials(&self) -> Vec<(&'static str, Trial<'_>)> {
        self.0.checks()
    }

    pub fn is_durable(&self) -> bool {
        self.0.is_durable()
    }

    pub fn default_concurrency(&self) -> usize {
        self.0.default_concurrency()
    }

    pub fn read_own_settings(&mut self, replayer: &mut Section) -> Result<(), ConfigError> {
        self.0.read_replayer_keys(replayer)
    }

    pub fn takes_standard_output(&self) -> bool {
        self.0.takes_standard_output()
    }

    pub fn describe(&self) -> Vec<String> {
        self.0.describe()
    }
}

impl FromSetting for StorageConfig {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        Pipeline::read(setting, &crate::registry::registry()).map(Self)
    }
}

impl Deref for StorageConfig {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.0
    }
}

impl DerefMut for StorageConfig {
    fn deref_mut(&mut self) -> &mut Pipeline {
        &mut self.0
    }
}
