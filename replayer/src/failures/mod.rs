//! The failure records in Redis. Their format is the engine's.

mod config;
mod filter;
mod mismatch;
mod redis;
mod scan;
mod tls;

pub(crate) use config::RedisConfig;
pub(crate) use filter::{Filter, RecordName, Selection};

pub(crate) use self::redis::Redis;
