//! Steps in front of a backend. Each holds an inner [`crate::Storage`] and is one itself.

pub(crate) mod blocking;
pub(crate) mod buffer;
pub(crate) mod filter;
mod intercept;
pub(crate) mod journal_writer;
mod persistent;
pub(crate) mod record_references;
mod tenacious;
#[cfg(test)]
mod tests;
pub(crate) mod validate;

pub use persistent::{Deadlines, Persistent};
pub use tenacious::Tenacity;
