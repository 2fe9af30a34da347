//! A fetched record, as the comparison sees it.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use replay_kafka::headers;

use super::walk::Record;
use crate::stamp;

pub(super) struct Fetched<'a> {
    pub message: BorrowedMessage<'a>,
    pub source_id: &'a str,
    /// With `merge`, the target's cluster id.
    pub echoes_of: Option<&'a str>,
}

impl Record for Fetched<'_> {
    fn offset(&self) -> i64 {
        self.message.offset()
    }

    fn stamp(&self) -> Option<i64> {
        stamp::offset_on(&self.message, self.source_id)
    }

    fn is_echo(&self) -> bool {
        self.echoes_of.is_some_and(|target_id| stamp::has_been_on(&self.message, target_id))
    }

    fn key(&self) -> Option<&[u8]> {
        self.message.key()
    }

    fn is_tombstone(&self) -> bool {
        self.message.payload().is_none()
    }

    fn time(&self) -> Option<i64> {
        self.message.timestamp().to_millis()
    }

    fn changed_part(&self, copy: &Self) -> Option<&'static str> {
        let but_the_stamp = headers(&copy.message).count().saturating_sub(1);
        let parts = [
            ("key", self.key() == copy.key()),
            ("value", self.message.payload() == copy.message.payload()),
            ("headers", headers(&self.message).eq(headers(&copy.message).take(but_the_stamp))),
            // librdkafka cannot send 0.
            ("timestamp", self.time() == copy.time() || (self.time(), copy.time()) == (Some(0), Some(1))),
        ];
        parts.into_iter().find(|(_, is_equal)| !is_equal).map(|(part, _)| part)
    }
}
