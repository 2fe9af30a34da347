//! Reads a config file's values as Python's YAML 1.1 means them, with errors that name the key's path.
//!
//! Errors never quote a value, as any value may be a secret.

mod node;
mod scalars;
mod section;

pub use node::Node;
pub use scalars::ByteSize;
pub use section::{FromSetting, Section, Setting, nearest};

/// A setting that cannot be used, and where it stands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct ConfigError {
    /// Such as `storage.steps[1].url`.
    pub path: String,
    /// What is wrong, and what to do.
    pub problem: String,
}
