//! What a worker writes beside each of the link's offsets, as JSON in the commit's metadata. Pure.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use replay_kafka::leader_epoch;
use serde::{Deserialize, Serialize};

use super::stop::Stop;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Note {
    /// Of the source's topic.
    pub topic_id: Option<String>,
    pub last: Option<LastRecord>,
    pub stop: Option<Stop>,
    /// How many offsets, and how many truncations, `auto.offset.reset` has skipped.
    pub missed: u32,
    pub truncations: u32,
    /// Where the copy ended at the last such truncation. Stamps rise only from there.
    pub since: i64,
}

/// The last record that was read from the source. It tells that log from one that was truncated and has grown again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastRecord {
    pub offset: i64,
    pub length: usize,
    pub time: Option<i64>,
    pub epoch: Option<i32>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    /// A tool that moves the offset may keep the metadata.
    at: i64,
    #[serde(flatten)]
    note: T,
}

impl Note {
    /// Any other text is an empty note.
    pub(super) fn parse(text: &str, offset: i64) -> Self {
        let stored = serde_json::from_str::<Stored<Self>>(text).ok();
        stored.filter(|it| it.version == VERSION && it.at == offset).map(|it| it.note).unwrap_or_default()
    }

    pub(super) fn text(&self, offset: i64) -> String {
        serde_json::to_string(&Stored { version: VERSION, at: offset, note: self }).unwrap_or_default()
    }
}

impl LastRecord {
    pub(crate) fn of(record: &BorrowedMessage<'_>) -> Self {
        let epoch = Some(leader_epoch(record)).filter(|epoch| *epoch >= 0);
        Self { offset: record.offset(), length: record.payload_len(), time: record.timestamp().to_millis(), epoch }
    }

    /// Whether `found`, which lies before the link's offset, cannot be of the log that was read.
    pub(super) fn is_contradicted_by(&self, found: &Self) -> bool {
        let is_later = self.epoch.zip(found.epoch).is_some_and(|(ours, its)| its > ours);
        let is_other = found.length != self.length || self.time.is_some_and(|time| found.time != Some(time));
        is_later || found.offset > self.offset || (found.offset == self.offset && is_other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never edit this text.
    const FIRST: &str = r#"{"version":1,"at":10,"topic_id":"ab","last":{"offset":8,"length":3,"time":5,"epoch":2},"stop":{"offset":10,"cause":"too_large","detail":"d"},"missed":4,"truncations":1,"since":7}"#;

    #[test]
    fn a_note_holds_only_at_its_offset() {
        assert_eq!(Note::parse(FIRST, 10).text(10), FIRST);
        for (text, offset) in [(FIRST, 11), ("", 10), ("window=42", 10), (r#"{"version":2,"at":10,"missed":1}"#, 10)] {
            assert_eq!(Note::parse(text, offset), Note::default());
        }
    }

    #[test]
    fn another_log_shows_in_any_record_before_the_offset() {
        let record = |offset, length, time, epoch| LastRecord { offset, length, time: Some(time), epoch: Some(epoch) };
        for (found, expected) in [
            (record(8, 3, 5, 2), false),
            (record(7, 9, 9, 1), false),
            (record(8, 4, 5, 2), true),
            (record(8, 3, 6, 2), true),
            (record(7, 3, 5, 3), true),
            (record(9, 3, 5, 2), true),
        ] {
            assert_eq!(record(8, 3, 5, 2).is_contradicted_by(&found), expected, "{found:?}");
        }
    }
}
