//! Reaches a Redis server as Python's client would. The failure records and the takedown register each have one.

mod config;
mod connection;
mod mismatch;
mod tls;

pub(crate) use config::RedisConfig;
pub(crate) use connection::Redis;
