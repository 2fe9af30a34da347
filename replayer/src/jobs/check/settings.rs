//! A config as a worker understands it, defaults filled in.

use std::fmt::{Debug, Display};

use indicatif::BinaryBytes;
use replay_engine::batches::RateLimit;
use replay_engine::journal::kafka::consumer_properties;
use replay_engine::journal::{JournalConfig, JournalSource};
use replay_kafka::Affixes;
use replay_model::ObjectType;
use replay_storage::Pipeline;

use super::findings::Settings;
use crate::config::ReplayerConfig;

pub(super) fn of_storage(storage: &Pipeline) -> Settings {
    let tenacious =
        storage.tenacity.map(|it| format!("tenacious: up to {} failures in {} objects", it.errors, it.window_size));
    Settings { section: "storage", lines: tenacious.into_iter().chain(storage.describe()).collect() }
}

pub(super) fn of_journal(journal: &JournalConfig, replayer: &ReplayerConfig) -> Settings {
    let types: Vec<&str> = journal.object_types.iter().map(|it| it.name()).collect();
    let mut lines = vec![
        line("object_types", if types.is_empty() { "all".to_owned() } else { types.join(", ") }),
        line("privileged", journal.privileged),
    ];
    lines.extend(journal.batch_size.map(|size| line("batch_size", size)));
    lines.extend(journal.stop_after_objects.map(|count| line("stop_after_objects", count)));
    match &journal.source {
        JournalSource::Stream(path) => lines.push(line("path", path.display())),
        JournalSource::Storage(source) => {
            lines.extend([line("storage", source.describe()), line("share", source.share)]);
            lines.push(line("checkpoint", or_none(source.checkpoint.as_ref().map(|path| path.display()))));
        }
        JournalSource::Kafka(kafka) => {
            lines.push(line("prefix", &kafka.prefix));
            lines.push(line("on_eof", keyword(kafka.on_eof)));
            lines.push(line("auto_offset_reset", keyword(kafka.start_at)));
            lines.push("given to librdkafka:".to_owned());
            let instance_id = std::env::var("KAFKA_GROUP_INSTANCE_ID").ok();
            let properties = consumer_properties(kafka, replayer.memory_limit, instance_id);
            lines.extend(properties.shown().map(|(name, value)| format!("  {}", line(name, value))));
        }
    }
    Settings { section: "journal_client", lines }
}

pub(super) fn of_replayer(
    replayer: &ReplayerConfig,
    concurrency: Option<usize>,
    check_ids: Option<bool>,
    has_files: bool,
) -> Settings {
    let mut lines = vec![
        line("error_reporter", or_none(replayer.error_reporter.as_ref())),
        line("memory_limit", BinaryBytes(replayer.memory_limit as u64)),
        line("write_timeout", format!("{:?}", replayer.deadlines.call)),
        line("poison_after", format!("{:?}", replayer.deadlines.poison_after)),
        line("loss_check_interval", format!("{:?}", replayer.loss_check_interval)),
        line("rate_limit", or_none(rates(&replayer.rate_limit))),
        line("http", or_none(replayer.http)),
    ];
    if has_files {
        lines.push(line("file_memory_limit", BinaryBytes(replayer.file_memory_limit as u64)));
        lines.push(line("not_found_after", format!("{:?}", replayer.not_found_after)));
    }
    if let Some(takedowns) = &replayer.takedowns {
        lines.push(line("takedowns", &takedowns.redis));
        lines.push(format!("  {}", line("notifications", or_none(takedowns.notifications.as_ref()))));
        lines.push(format!("  {}", line("must_exist", takedowns.must_exist)));
    }
    lines.extend(concurrency.map(|batches| line("concurrency", batches)));
    lines.extend(check_ids.map(|check_ids| line("validate", check_ids)));
    let copies: Vec<_> = replayer.copies.iter().map(|copy| format!("{}<topic>{}", copy.prefix, copy.suffix)).collect();
    if replayer.copies != [Affixes::default()] {
        lines.push(line("copies", copies.join(", ")));
    }
    lines.extend(replayer.storm.as_ref().map(|spout| line("storm", spout)));
    Settings { section: "replayer", lines }
}

fn rates(limit: &RateLimit) -> Option<String> {
    let named = ObjectType::ALL
        .map(ObjectType::name)
        .into_iter()
        .zip(limit.per_type)
        .chain([("total", limit.total), ("bytes", limit.bytes)]);
    let rates: Vec<String> = named.filter_map(|(name, rate)| Some(format!("{name} {}/s", rate?))).collect();
    (!rates.is_empty()).then(|| rates.join(", "))
}

fn line(key: &str, value: impl Display) -> String {
    format!("{key}: {value}")
}

fn or_none(value: Option<impl Display>) -> String {
    value.map_or_else(|| "none".to_owned(), |value| value.to_string())
}

/// The config's word for a choice.
fn keyword(choice: impl Debug) -> String {
    format!("{choice:?}").to_lowercase()
}
