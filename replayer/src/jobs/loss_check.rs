//! The check for a lost storage, as the config asks for it.

use std::sync::Arc;

use replay_engine::handler::Decoder;
use replay_engine::journal::kafka::consumer_properties;
use replay_engine::journal::{JournalSource, KafkaConfig};
use replay_engine::loss::LossCheck;
use replay_storage::Storage;
use tokio::runtime::Handle;

use crate::config::{Config, ReplayerConfig};
use crate::jobs::JobContext;

/// `None` if there is no group, no storage, or one that keeps nothing.
pub(super) fn of_config(context: &JobContext, config: &Config) -> anyhow::Result<Option<LossCheck>> {
    let (journal, replayer) = (config.journal(&context.types)?, config.replayer()?);
    let storage = config.has("storage").then(|| config.storage()).transpose()?.filter(|it| it.is_durable());
    let (Some(storage), JournalSource::Kafka(kafka)) = (storage, &journal.source) else { return Ok(None) };
    Ok(Some(on(storage.open_for_lookups()?, context.decoder(&journal, &replayer)?, kafka, &replayer)))
}

pub(super) fn on(
    storage: Arc<dyn Storage>,
    decoder: Decoder,
    kafka: &KafkaConfig,
    replayer: &ReplayerConfig,
) -> LossCheck {
    let properties = consumer_properties(kafka, replayer.memory_limit, None);
    let removals = replayer.register().map(|register| register as _);
    let storage = Some(storage).into();
    LossCheck { storage, decoder, removals, properties, start_at: kafka.start_at, runtime: Handle::current() }
}
