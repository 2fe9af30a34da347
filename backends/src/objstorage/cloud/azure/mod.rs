//! `cls: azure`: a container of block blobs.

mod config;
mod requests;

pub(crate) use config::Config;
