//! The object storages, which hold the bytes of files.

#[cfg(any(feature = "azure", feature = "s3"))]
pub(crate) mod cloud;
#[cfg(feature = "remote")]
pub(crate) mod http;
pub(crate) mod pathslicing;
#[cfg(feature = "remote")]
pub(crate) mod remote;
#[cfg(feature = "remote")]
mod replies;
#[cfg(any(feature = "azure", feature = "remote", feature = "s3"))]
mod retry_after;
#[cfg(any(feature = "azure", feature = "remote", feature = "s3"))]
mod web_page;
