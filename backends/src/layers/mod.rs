//! Steps in front of a backend. Each holds an inner [`crate::Storage`] and is one itself.

pub(crate) mod blocking;
pub(crate) mod buffer;
pub(crate) mod filter;
pub(crate) mod journal_writer;
pub(crate) mod record_references;
mod tenacious;
pub(crate) mod validate;

pub use tenacious::Tenacity;
