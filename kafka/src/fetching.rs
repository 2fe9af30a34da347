//! The librdkafka settings that every consumer gets, whatever the config says. Pure.

use crate::Properties;

/// The largest message that is read, unless the config raises it.
pub const LARGEST_MESSAGE: usize = 256 << 20;

const MIB: u64 = 1 << 20;

/// Room in a response for everything but its one large batch.
const RESPONSE_OVERHEAD: u64 = MIB;

/// librdkafka triples its buffer until a zstd batch fits, and gives up if that passes `receive.message.max.bytes`.
const ZSTD_GROWTH: u64 = 3;
const LARGEST_RESPONSE: u64 = i32::MAX as u64;

/// While a fetch for idle partitions waits at a broker, that broker's busy partitions cannot be fetched.
const LONGEST_FETCH_WAIT_MS: u64 = 500;

/// Turns off automatic commits and resets.
pub fn keep_offsets_ours(properties: &mut Properties) {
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

/// A fetch is decompressed whole, and directories can shrink fiftyfold, so fetches stay small. Brokers always send
/// their first batch entire, so only `receive.message.max.bytes` has to allow for large messages.
pub fn bound_fetches(properties: &mut Properties, memory_limit: u64) {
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
