//! The classes `s3` and `azure`, which differ only in their [protocol](protocol::Protocol).
//!
//! `object_store` only signs the requests. In version 0.14, its own S3 and Azure clients
//! - give `NotFound` for any 404, so the files of a missing bucket would each be recorded as missing;
//! - cannot finish an upload in parts conditionally, so a large file would replace the stored one;
//! - do not pass on `Retry-After`.

#[cfg(feature = "azure")]
pub(crate) mod azure;
mod client;
mod crypto;
mod errors;
mod parts;
mod protocol;
#[cfg(feature = "s3")]
pub(crate) mod s3;
mod store;
mod xml;
