//! The `replayer` section: the failure reporter, and the settings that only this program has.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use replay_common::settings::{ByteSize, ConfigError, Section, Setting};
use replay_common::{Error, Outages};
use replay_contents::Limits;
use replay_engine::batches::RateLimit;
use replay_engine::storm::Spout;
use replay_kafka::Affixes;
use replay_storage::{Deadlines, Pipeline};

use crate::redis_client::RedisConfig;
use crate::takedowns::{Gate, Register, TakedownsConfig};

#[derive(Clone, Debug)]
pub(crate) struct ReplayerConfig {
    pub error_reporter: Option<RedisConfig>,
    pub takedowns: Option<TakedownsConfig>,
    /// Whether ids are checked; by default, when the journal is privileged.
    pub validate: Option<bool>,
    concurrency: Option<NonZeroU32>,
    pub memory_limit: usize,
    pub file_memory_limit: usize,
    pub deadlines: Deadlines,
    /// How long after its message a file that the source lacks is still waited for.
    pub not_found_after: Duration,
    pub rate_limit: RateLimit,
    pub http: Option<SocketAddr>,
    /// Zero for a worker that never checks.
    pub loss_check_interval: Duration,
    /// Never empty.
    pub copies: Vec<Affixes>,
    pub storm: Option<Spout>,
}

impl Default for ReplayerConfig {
    fn default() -> Self {
        Self {
            error_reporter: None,
            takedowns: None,
            validate: None,
            concurrency: None,
            memory_limit: 32 << 20,
            file_memory_limit: 256 << 20,
            deadlines: Deadlines::default(),
            not_found_after: Duration::from_secs(1800),
            rate_limit: RateLimit::default(),
            http: None,
            loss_check_interval: Duration::from_secs(300),
            copies: vec![Affixes::default()],
            storm: None,
        }
    }
}

impl ReplayerConfig {
    pub(crate) fn concurrency(&self, storage: &Pipeline) -> usize {
        self.concurrency_or(storage.default_concurrency())
    }

    pub(crate) fn concurrency_or(&self, default: usize) -> usize {
        self.concurrency.map_or(default, |batches| batches.get() as usize)
    }

    /// For the object storages of a job that sends each at most so many `requests` of a kind at once.
    pub(crate) fn limits(&self, requests: usize, outages: &Outages) -> Limits {
        Limits { requests, deadline: self.deadlines.call, outages: outages.clone() }
    }

    /// For a job that stores nothing. No server is contacted yet.
    pub(crate) fn register(&self) -> Option<Arc<Register>> {
        self.takedowns.as_ref().map(|config| Arc::new(Register::new(config, self.deadlines.call)))
    }

    /// For one that writes objects. It waits until the register can be read.
    pub(crate) async fn gate(&self, outages: &Outages) -> Result<Option<Arc<Gate>>, Error> {
        let opening = self.takedowns.as_ref().map(|config| Gate::open(config, self.deadlines.call, outages));
        OptionFuture::from(opening).await.transpose()
    }

    pub(super) fn read(mut keys: Section) -> Result<Self, ConfigError> {
        let (defaults, reporter) = (Self::default(), keys.optional("error_reporter")?);
        let config = Self {
            error_reporter: reporter.map(|keys| RedisConfig::read(keys, "replayer.error_reporter")).transpose()?,
            takedowns: keys.optional("takedowns")?,
            validate: keys.optional("validate")?,
            concurrency: keys.optional("concurrency")?,
            memory_limit: keys.optional("memory_limit")?.map_or(defaults.memory_limit, |ByteSize(bytes)| bytes),
            file_memory_limit: keys
                .optional("file_memory_limit")?
                .map_or(defaults.file_memory_limit, |ByteSize(bytes)| bytes),
            not_found_after: keys.optional("not_found_after")?.unwrap_or(defaults.not_found_after),
            deadlines: Deadlines {
                call: keys.optional("write_timeout")?.unwrap_or(defaults.deadlines.call),
                poison_after: keys.optional("poison_after")?.unwrap_or(defaults.deadlines.poison_after),
            },
            rate_limit: keys.or_default("rate_limit")?,
            http: keys.optional::<Setting>("http")?.as_ref().map(listen_address).transpose()?,
            loss_check_interval: keys.optional("loss_check_interval")?.unwrap_or(defaults.loss_check_interval),
            copies: keys.optional("copies")?.unwrap_or(defaults.copies),
            storm: keys.optional("storm")?,
        };
        if config.deadlines.call.is_zero() {
            return Err(keys.error("write_timeout", "expected a time above 0"));
        }
        if config.copies.is_empty() {
            return Err(keys.error("copies", "name at least one copy; `{}` is the plain one"));
        }
        keys.finish().map(|()| config)
    }
}

fn listen_address(setting: &Setting) -> Result<SocketAddr, ConfigError> {
    setting.parse("an address and a port, such as 127.0.0.1:9100", |text| text.trim().to_socket_addrs().ok()?.next())
}

#[cfg(test)]
mod tests {
    use replay_model::ObjectType;

    use super::*;
    use crate::config::Config;

    fn read(keys: &str) -> Result<ReplayerConfig, ConfigError> {
        Config::of(&format!("replayer: {{{keys}}}")).replayer()
    }

    #[test]
    fn sizes_times_and_rates_are_read_as_people_write_them() {
        let config = read("memory_limit: 1 GiB, poison_after: 2min, rate_limit: {origin: 5}").unwrap();
        assert_eq!((config.memory_limit, config.deadlines.poison_after.as_secs()), (1 << 30, 120));
        assert_eq!(
            (config.rate_limit.total, config.rate_limit.per_type[ObjectType::Origin as usize]),
            (None, Some(5.0))
        );
        assert_eq!(read("rate_limit: 1_000").unwrap().rate_limit.total, Some(1000.0));
    }

    #[test]
    fn concurrency_follows_the_backend_unless_it_is_given() {
        let remote = "{cls: retry, storage: {cls: remote, url: 'http://localhost/'}}";
        for (storage, keys, expected) in [("{cls: memory}", "", 4), (remote, "", 2), (remote, "concurrency: '8'", 8)] {
            let storage = Config::of(&format!("storage: {storage}")).storage().unwrap();
            assert_eq!(read(keys).unwrap().concurrency(&storage), expected);
        }
    }

    #[test]
    fn errors_name_the_key() {
        for (keys, path) in [
            ("concurency: 2", "concurency"),
            ("concurrency: 0", "concurrency"),
            ("write_timeout: 0", "write_timeout"),
            ("rate_limit: {revisions: 1}", "rate_limit.revisions"),
            ("rate_limit: 0", "rate_limit"),
            ("copies: []", "copies"),
            ("copies: [{prefix: a}]", "copies[0].prefix"),
            ("takedowns: {notification: a}", "takedowns.notification"),
            ("takedowns: {notifications: 'a b'}", "takedowns.notifications"),
            ("error_reporter: {port: 70000}", "error_reporter.port"),
        ] {
            assert_eq!(read(keys).unwrap_err().path, format!("replayer.{path}"));
        }
    }
}
