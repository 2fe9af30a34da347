//! What a worker writes beside each offset that it commits, in the commit's metadata. Pure.
//!
//! Such as `replay/1 missed=777 truncations=1 last=1210:1767225600000:64`. Any other text is an empty note, and a field
//! that is not known is passed over. The words of a [`Coverage`] follow.

use std::collections::BTreeMap;
use std::fmt;

use rdkafka::Message;

use crate::{Coverage, Offsets, Partition};

const VERSION: &str = "replay/1";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    pub offset: i64,
    pub note: Note,
    pub coverage: Coverage,
}

pub type Commits = BTreeMap<Partition, Commit>;

impl Commit {
    pub fn read(offset: i64, metadata: &str) -> Self {
        let (mut note, mut fields) = (Note::parse(metadata), fields(metadata));
        // A tool that moves or translates an offset may keep its metadata, whose offsets then mean nothing.
        if fields.get("at") != Some(&offset.to_string().as_str()) {
            note.last = None;
            fields.clear();
        }
        Self { offset, note, coverage: Coverage::parse(&fields, offset) }
    }

    pub fn metadata(&self) -> String {
        format!("{} {}", self.note, self.coverage.words(self.offset))
    }

    /// The commit after an operator has moved its offset. The counts of missed messages and truncations stay.
    pub fn moved(self, offset: i64) -> Self {
        Self { offset, note: Note { last: None, ..self.note }, coverage: self.coverage.moved(self.offset, offset) }
    }
}

/// What a worker last found when it checked the storage against the commits.
#[derive(Default, PartialEq, Eq)]
pub enum LastCheck {
    #[default]
    None,
    /// It failed, or not all could be read.
    Undecided,
    /// No loss was found at these commits.
    Whole(Commits),
    /// The storage lacks the objects of the messages at these offsets.
    Lost(Offsets),
}

impl LastCheck {
    /// Brings what it says of `partition` into that partition's coverage.
    pub fn apply(&self, partition: &Partition, coverage: &mut Coverage) {
        match self {
            Self::None | Self::Undecided => {}
            Self::Lost(lost) => lost.get(partition).into_iter().for_each(|lost| coverage.lose(*lost)),
            Self::Whole(commits) => {
                commits.get(partition).into_iter().for_each(|it| coverage.found_whole(it.offset, &it.coverage))
            }
        }
    }
}

fn fields(metadata: &str) -> BTreeMap<&str, &str> {
    // Python's client adds a NUL when it commits a text again.
    let mut words = metadata.trim_end_matches('\0').split(' ');
    let is_ours = words.next() == Some(VERSION);
    words.filter(|_| is_ours).filter_map(|word| word.split_once('=')).collect()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// How many messages left the log unread, and have been moved past.
    pub missed: u64,
    /// How often the log was found truncated or recreated.
    pub truncations: u64,
    /// A message just before the offset. If another lies in its place, this is no longer the log that was read.
    pub last: Option<Fingerprint>,
}

/// Tells a message from one that was written later at the same offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub offset: i64,
    /// In milliseconds.
    pub time: i64,
    pub length: usize,
}

impl Fingerprint {
    pub fn of(message: &impl Message) -> Self {
        let (time, length) = (message.timestamp().to_millis().unwrap_or(-1), message.payload().map_or(0, <[u8]>::len));
        Self { offset: message.offset(), time, length }
    }

    fn parse(text: &str) -> Option<Self> {
        let (offset, rest) = text.split_once(':')?;
        let (time, length) = rest.split_once(':')?;
        let offset = offset.parse().ok().filter(|offset| *offset >= 0)?;
        Some(Self { offset, time: time.parse().ok()?, length: length.parse().ok()? })
    }
}

impl Note {
    fn parse(text: &str) -> Self {
        let mut note = Self::default();
        // Bounded, so that sums over partitions cannot overflow.
        let number = |text: &str| text.parse::<u64>().map_or(0, |number| number.min(1 << 40));
        for (name, value) in fields(text) {
            match name {
                "missed" => note.missed = number(value),
                "truncations" => note.truncations = number(value),
                "last" => note.last = Fingerprint::parse(value),
                _ => {}
            }
        }
        note
    }

    pub fn tells_of_loss(&self) -> bool {
        self.missed > 0 || self.truncations > 0
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(VERSION)?;
        for (name, number) in [("missed", self.missed), ("truncations", self.truncations)] {
            if number > 0 {
                write!(f, " {name}={number}")?;
            }
        }
        self.last.map_or(Ok(()), |Fingerprint { offset, time, length }| write!(f, " last={offset}:{time}:{length}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_is_read_back_and_other_text_is_no_note() {
        let note = Note { missed: 777, truncations: 1, last: Some(Fingerprint { offset: 9, time: -1, length: 64 }) };
        assert_eq!(note.to_string(), "replay/1 missed=777 truncations=1 last=9:-1:64");
        assert_eq!(Note::parse(&format!("{note} later=1")), note);
        for text in ["", "window=42", "replay/2 missed=3", "replay/1 missed=-3 last=1:2", "replay/1 last=-2:0:0 ="] {
            assert_eq!(Note::parse(text), Note::default(), "{text}");
        }
    }
}
