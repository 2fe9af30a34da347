//! `cls: s3`: a bucket on AWS, or on any server with its API.

mod config;
mod requests;

pub(crate) use config::Config;
