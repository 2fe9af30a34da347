//! The consumer's librdkafka settings: the config's, bent where they would break the promise or the memory limit. Pure.

use replay_backends::kafka::Properties;

use crate::config::KafkaConfig;
use crate::journal::LARGEST_MESSAGE;

const MIB: u64 = 1 << 20;

/// Room in a response for everything but its one large batch.
const RESPONSE_OVERHEAD: u64 = MIB;

/// librdkafka triples its buffer until a zstd batch fits, and gives up if that passes `receive.message.max.bytes`.
const ZSTD_GROWTH: u64 = 3;
const LARGEST_RESPONSE: u64 = i32::MAX as u64;

/// While a fetch for idle partitions waits at a broker, that broker's busy partitions cannot be fetched.
const LONGEST_FETCH_WAIT_MS: u64 = 500;

pub(crate) fn consumer_properties(
    config: &KafkaConfig,
    memory_limit: usize,
    instance_id: Option<String>,
) -> Properties {
    let mut properties = config.properties.clone();
    properties.set("group.id", &config.group_id);
    properties.set_default("client.id", "replay");
    // Unchecked, a damaged batch is stored as it is, or holds up its partition in silence.
    properties.set_default("check.crcs", true);
    keep_offsets_ours(&mut properties);
    set_membership(&mut properties, instance_id.filter(|id| !id.is_empty()));
    bound_fetches(&mut properties, memory_limit as u64);
    properties
}

pub(crate) fn keep_offsets_ours(properties: &mut Properties) {
    for alias in
        ["auto.commit.enable", "topic.auto.commit.enable", "topic.enable.auto.commit", "topic.auto.offset.reset"]
    {
        properties.remove(alias);
    }
    properties.set("enable.auto.commit", false);
    properties.set("enable.auto.offset.store", false);
    // We choose each partition's start, so that an offset outside the log is never reset silently.
    properties.set("auto.offset.reset", "error");
    properties.set("enable.partition.eof", false);
}

fn set_membership(properties: &mut Properties, instance_id: Option<String>) {
    if let Some(id) = instance_id {
        properties.set("group.instance.id", id);
    }
    // Under the newer group protocol the brokers set the session's timeout, and librdkafka refuses ours.
    if properties.get("group.instance.id").is_some() && properties.get("group.protocol") != Some("consumer") {
        properties.set_default("session.timeout.ms", 600_000);
    }
    if let Some(session) = properties.number("session.timeout.ms") {
        properties.set_default("max.poll.interval.ms", (session / 2 * 3).max(300_000));
    }
}

/// A fetch is decompressed whole, and directories can shrink fiftyfold, so fetches stay small. Brokers always send
/// their first batch entire, so only `receive.message.max.bytes` has to allow for large messages.
pub(crate) fn bound_fetches(properties: &mut Properties, memory_limit: u64) {
    let largest_message = properties.remove("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
    let receive =
        ((largest_message.max(LARGEST_MESSAGE as u64) + RESPONSE_OVERHEAD) * ZSTD_GROWTH).min(LARGEST_RESPONSE);
    let receive = properties.number("receive.message.max.bytes").unwrap_or(receive);
    let share = |fraction: u64| (memory_limit / fraction).clamp(MIB, 64 * MIB);
    let fetch = properties.number("fetch.max.bytes").map_or(share(32), |asked| asked.min(share(16)));
    // librdkafka insists on message <= fetch <= receive - 512, with a message of at least 1000.
    let fetch = fetch.min(receive / 2).max(1000);
    properties.set("message.max.bytes", fetch.min(1_000_000));
    properties.set("fetch.max.bytes", fetch);
    properties.set("receive.message.max.bytes", receive.max(fetch + 512));

    properties.set_default("queued.max.messages.kbytes", share(4) >> 10);
    properties.set_default("queued.min.messages", 50_000);
    properties.set_default("fetch.queue.backoff.ms", 10);
    let wait = properties.number("fetch.wait.max.ms").map_or(200, |asked| asked.min(LONGEST_FETCH_WAIT_MS));
    properties.set("fetch.wait.max.ms", wait);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, JournalSource};

    fn derived(keys: &str, instance_id: Option<&str>) -> Properties {
        let config = Config::of(&format!("journal_client: {{cls: kafka, brokers: 127.0.0.1, group_id: g, {keys}}}"));
        let JournalSource::Kafka(kafka) = config.journal(&[]).unwrap().source else { panic!("not Kafka") };
        consumer_properties(&kafka, 64 << 20, instance_id.map(str::to_owned))
    }

    #[test]
    fn no_config_turns_on_automatic_commits_or_resets() {
        let properties =
            derived("enable.auto.commit: yes, enable.auto.offset.store: on, auto.offset.reset: latest", None);
        let values =
            ["enable.auto.commit", "enable.auto.offset.store", "auto.offset.reset"].map(|name| properties.get(name));
        assert_eq!(values, ["false", "false", "error"].map(Some));
    }

    #[test]
    fn a_huge_message_limit_leaves_fetches_small() {
        for (keys, fetch, receive) in [
            ("message.max.bytes: '1000000000'", 2 * MIB, LARGEST_RESPONSE),
            ("message.max.bytes: 10485760, fetch.max.bytes: 10485760", 4 * MIB, 3 * 257 * MIB),
            ("receive.message.max.bytes: 100000", 50_000, 100_000),
        ] {
            let properties = derived(keys, None);
            let sizes = ["fetch.max.bytes", "receive.message.max.bytes"].map(|name| properties.number(name));
            assert_eq!(sizes, [Some(fetch), Some(receive)], "{keys}");
        }
    }

    #[test]
    fn a_static_member_gets_a_long_session() {
        let properties = derived("group.instance.id: file", Some("variable"));
        let values =
            ["group.instance.id", "session.timeout.ms", "max.poll.interval.ms"].map(|name| properties.get(name));
        assert_eq!(values, ["variable", "600000", "900000"].map(Some));
    }
}
