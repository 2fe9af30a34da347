//! Each client's librdkafka settings: a cluster's own, changed where they would break exactly-once. Pure.

use replay_kafka::{Properties, bound_fetches, keep_offsets_ours};

fn common(given: &Properties) -> Properties {
    let mut properties = given.clone();
    // Fencing rests on a member's id and generation, and on every partition being assigned again at each rebalance.
    for name in ["transactional.id", "group.instance.id", "group.protocol", "group.remote.assignor"] {
        properties.remove(name);
    }
    properties.set_default("client.id", "replay-mirror");
    properties.set("allow.auto.create.topics", false);
    properties
}

pub(super) fn consumer(given: &Properties, memory_limit: usize) -> Properties {
    let mut properties = common(given);
    properties.set_default("check.crcs", true);
    keep_offsets_ours(&mut properties);
    bound_fetches(&mut properties, memory_limit as u64);
    // Also makes OffsetFetch wait for any open transaction that commits offsets.
    properties.set("isolation.level", "read_committed");
    properties
}

pub(crate) fn member(consumer: &Properties, group: &str) -> Properties {
    let mut properties = consumer.clone();
    properties.set("group.id", group);
    properties.set("partition.assignment.strategy", "roundrobin");
    properties.set_default("session.timeout.ms", 15_000);
    properties.set_default("heartbeat.interval.ms", 1000);
    properties.set_default("topic.metadata.refresh.interval.ms", 10_000);
    properties
}

fn producer(given: &Properties) -> Properties {
    let mut properties = common(given);
    for name in ["request.required.acks", "acks", "retries", "message.send.max.retries", "delivery.timeout.ms"] {
        properties.remove(name);
    }
    properties
}

/// A claim may be written twice, and an idempotent producer takes half a second to start.
pub(super) fn for_claims(given: &Properties) -> Properties {
    let mut properties = producer(given);
    properties.set("enable.idempotence", false);
    properties.set("acks", "all");
    properties.set("message.timeout.ms", 15_000);
    properties
}

/// `largest_batch` is what every copy's settings allow.
pub(crate) fn transactional(given: &Properties, id: &str, largest_batch: u64) -> Properties {
    let mut properties = producer(given);
    properties.set("enable.idempotence", true);
    properties.set("transactional.id", id);
    properties.set_default("transaction.timeout.ms", 20_000);
    // librdkafka derives these from the transaction's timeout, and refuses longer ones.
    properties.remove("message.timeout.ms");
    properties.remove("socket.timeout.ms");
    // The brokers decide what is too large, and the session bounds the queue.
    properties.set("message.max.bytes", 1_000_000_000);
    properties.set("queue.buffering.max.kbytes", 2_000_000);
    properties.set("queue.buffering.max.messages", i32::MAX);
    properties.set("delivery.report.only.error", true);
    // A partition has one batch in flight, so batches are as large as they may be, less what compression can add. None
    // is sent for its age: the session flushes them.
    properties.set_default("batch.num.messages", 100_000);
    let batch = properties.number("batch.size").unwrap_or(1_000_000);
    properties.set("batch.size", batch.min(largest_batch / 10 * 9).max(1));
    for (name, alias, value) in
        [("linger.ms", "queue.buffering.max.ms", "1000"), ("compression.type", "compression.codec", "lz4")]
    {
        if properties.get(alias).is_none() {
            properties.set_default(name, value);
        }
    }
    properties
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_config_weakens_exactly_once() {
        let mut given = Properties::default();
        for (name, value) in [
            ("isolation.level", "read_uncommitted"),
            ("enable.auto.commit", "true"),
            ("auto.offset.reset", "latest"),
            ("group.instance.id", "fixed"),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("transactional.id", "shared"),
            ("acks", "1"),
        ] {
            given.set(name, value);
        }
        let (member, writer) = (member(&consumer(&given, 64 << 20), "g"), transactional(&given, "own", 100_000));
        for (properties, name, expected) in [
            (&member, "isolation.level", Some("read_committed")),
            (&member, "enable.auto.commit", Some("false")),
            (&member, "auto.offset.reset", Some("error")),
            (&member, "group.instance.id", None),
            (&member, "partition.assignment.strategy", Some("roundrobin")),
            (&writer, "transactional.id", Some("own")),
            (&writer, "acks", None),
            (&writer, "batch.size", Some("90000")),
        ] {
            assert_eq!(properties.get(name), expected, "{name}");
        }
    }
}
