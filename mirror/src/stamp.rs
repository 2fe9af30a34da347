//! The header that each copied record gains: `replay.via` = `<source cluster id>:<source offset>`.
//!
//! Stamps stay in topics for years, so this form never changes. Another form would need another header.

use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Header, Message, OwnedHeaders};
use replay_kafka::headers;

const NAME: &str = "replay.via";

/// The record's headers, and last its stamp.
pub(super) fn added_to(record: &BorrowedMessage<'_>, cluster: &str) -> OwnedHeaders {
    let headers = record.headers().map_or_else(|| OwnedHeaders::new_with_capacity(1), BorrowedHeaders::detach);
    headers.insert(Header { key: NAME, value: Some(&format!("{cluster}:{}", record.offset())) })
}

/// A little more than the copy of a record takes in a batch, before compression.
pub(super) fn size_with_stamp(record: &BorrowedMessage<'_>) -> usize {
    const STAMP_AND_FRAMING: usize = 80;
    let in_headers: usize = headers(record).map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len) + 10).sum();
    record.key_len() + record.payload_len() + in_headers + STAMP_AND_FRAMING
}

/// The offset that the record had on `cluster`, if it came straight from there.
pub(super) fn offset_on(record: &BorrowedMessage<'_>, cluster: &str) -> Option<i64> {
    offset_in(values(record).last()?, cluster)
}

pub(super) fn has_been_on(record: &BorrowedMessage<'_>, cluster: &str) -> bool {
    values(record).any(|value| offset_in(value, cluster).is_some())
}

fn offset_in(value: &[u8], cluster: &str) -> Option<i64> {
    let digits = str::from_utf8(value).ok()?.strip_prefix(cluster)?.strip_prefix(':')?;
    digits.parse().ok().filter(|offset| (0..i64::MAX).contains(offset))
}

fn values<'a>(record: &'a BorrowedMessage<'_>) -> impl Iterator<Item = &'a [u8]> {
    headers(record).filter(|(name, _)| *name == NAME.as_bytes()).map(|(_, value)| value.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_stamp_of_that_cluster_counts() {
        assert_eq!(offset_in(b"ab:17", "ab"), Some(17));
        for value in [&b"abc:17"[..], b"a:17", b"ab:", b"ab:-1", b"ab:9223372036854775807", b"ab:\xff", b""] {
            assert_eq!(offset_in(value, "ab"), None);
        }
    }
}
