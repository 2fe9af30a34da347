//! `replayer.takedowns`.

use replay_common::settings::{ConfigError, FromSetting, Section, Setting};

use crate::redis_client::RedisConfig;

#[derive(Clone, Debug)]
pub(crate) struct TakedownsConfig {
    pub redis: RedisConfig,
    /// A topic on the journal's brokers.
    pub notifications: Option<String>,
    /// Whether an empty Redis means that the register is lost, and not that it is yet to be made.
    pub must_exist: bool,
}

impl FromSetting for TakedownsConfig {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let mut keys: Section = setting.read()?;
        let is_legal = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        let topic = |text: &str| (!text.is_empty() && text.chars().all(is_legal)).then(|| text.to_owned());
        let notifications = keys.optional::<Setting>("notifications")?.map(|it| it.parse("a topic's name", topic));
        let (notifications, must_exist) = (notifications.transpose()?, keys.or_default("must_exist")?);
        Ok(Self { redis: RedisConfig::read(keys, "replayer.takedowns")?, notifications, must_exist })
    }
}
