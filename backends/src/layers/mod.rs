//! Steps in front of a backend. Each holds an inner [`crate::Storage`] and is one itself.

mod tenacious;

pub use tenacious::Tenacity;
