//! The consumer's librdkafka settings: the config's, unless they break at-least-once or the memory limit. Pure.

use replay_kafka::{Properties, bound_fetches, keep_offsets_ours};

use crate::journal::KafkaConfig;

pub fn consumer_properties(config: &KafkaConfig, memory_limit: usize, instance_id: Option<String>) -> Properties {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::config::tests::read_kafka;

    const MIB: u64 = 1 << 20;

    fn derived(keys: &str, instance_id: Option<&str>) -> Properties {
        let (_, kafka) = read_kafka(&format!("brokers: 127.0.0.1, group_id: g, {keys}")).unwrap();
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
            ("message.max.bytes: '1000000000'", 2 * MIB, i32::MAX as u64),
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
