//! The object storages.

#[cfg(any(feature = "azure", feature = "s3"))]
pub(crate) mod cloud;
