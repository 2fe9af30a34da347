//! Reads a config file's values as Python's YAML 1.1 means them, with errors that name the key's path.
//!
//! Errors never quote a value, as any value may be a secret.

mod node;
mod scalars;
mod section;

pub use node::Node;
pub use scalars::{ByteSize, FromSetting};
pub(crate) use section::nearest;
pub use section::{Section, Setting};

/// A setting that cannot be used, and where it stands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct ConfigError {
    /// Such as `storage.steps[1].url`.
    pub path: String,
    pub problem: String,
}
