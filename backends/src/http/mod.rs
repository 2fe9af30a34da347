//! An HTTP client that is set up as the archive's Python ones are.

mod client;
mod config;

pub(crate) use client::{FIX_THE_URL, HttpClient, in_transport};
pub(crate) use config::Config;
