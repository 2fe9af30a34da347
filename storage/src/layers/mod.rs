//! The layers that need no server.

pub(crate) mod buffer;
pub(crate) mod filter;
pub(crate) mod inert;
pub(crate) mod record_references;
pub(crate) mod tenacious;
#[cfg(test)]
mod tests;
pub(crate) mod validate;
