//! The check for a lost storage, as the config asks for it.

use std::sync::Arc;

use replay_backends::Storage;
use tokio::runtime::Handle;

use super::replay::judge;
use crate::cli::Common;
use crate::config::{Config, JournalSource, KafkaConfig, ReplayerConfig};
use crate::journal::kafka::consumer_properties;
use crate::loss::LossCheck;
use crate::pipeline::Judge;

/// `None` if there is no group, no storage, or one that keeps nothing.
pub(super) fn of_config(common: &Common, config: &Config) -> anyhow::Result<Option<LossCheck>> {
    let (journal, replayer) = (config.journal(&common.types)?, config.replayer()?);
    let storage = config.has("storage").then(|| config.storage()).transpose()?.filter(|it| it.is_durable());
    let (Some(storage), JournalSource::Kafka(kafka)) = (storage, &journal.source) else { return Ok(None) };
    Ok(Some(on(storage.open_for_lookups()?, judge(common, &journal, &replayer)?, kafka, &replayer)))
}

pub(super) fn on(storage: Arc<dyn Storage>, judge: Judge, kafka: &KafkaConfig, replayer: &ReplayerConfig) -> LossCheck {
    let properties = consumer_properties(kafka, replayer.memory_limit, None);
    LossCheck { storage, judge, properties, start_at: kafka.start_at, runtime: Handle::current() }
}
