//! The classes `s3` and `azure`, which differ only in their [protocol](protocol::Protocol).
//!
//! `object_store` signs the requests, but does not make them: its stores take a missing bucket for a missing file,
//! drop `Retry-After`, and cannot finish an upload in parts without replacing what is there.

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
