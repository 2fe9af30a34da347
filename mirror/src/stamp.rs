//! The header that each copied record gains: `replay.via` = `<source cluster id>:<source offset>`.
//!
//! Stamps stay in topics for years, so this form never changes. Another form would need another header.

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get, rd_kafka_message_headers};
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Header, Message, OwnedHeaders};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

const NAME: &str = "replay.via";
const NATIVE_NAME: &CStr = c"replay.via";

/// The record's headers, and last its stamp.
pub(super) fn added_to(record: &BorrowedMessage<'_>, cluster: &str) -> OwnedHeaders {
    let headers = record.headers().map_or_else(|| OwnedHeaders::new_with_capacity(1), BorrowedHeaders::detach);
    headers.insert(Header { key: NAME, value: Some(&format!("{cluster}:{}", record.offset())) })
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

/// Asks librdkafka by name, as the crate's way through the headers panics at a name that is not UTF-8.
#[allow(unsafe_code)]
fn values<'a>(record: &'a BorrowedMessage<'_>) -> impl Iterator<Item = &'a [u8]> {
    (0..).map_while(|index| {
        let (mut headers, mut value, mut size) = (ptr::null_mut(), ptr::null(), 0);
        // SAFETY: the record owns its headers and their values, and outlives the slice. Each pointer is used only after
        // the call that sets it has succeeded.
        unsafe {
            let found = rd_kafka_message_headers(record.ptr(), &mut headers) == NO_ERROR
                && rd_kafka_header_get(headers, index, NATIVE_NAME.as_ptr(), &mut value, &mut size) == NO_ERROR;
            found.then(|| if value.is_null() { &[][..] } else { slice::from_raw_parts(value.cast(), size) })
        }
    })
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
