//! Copies topics and group offsets from one Kafka cluster to another, whatever their payload.

#![allow(dead_code, unused_imports)]

mod config;
mod names;
mod patterns;

pub(crate) use config::{Link, LinkChoice, MirrorConfig, Registry, Schemas, Site};
pub(crate) use names::{Naming, Skip};
