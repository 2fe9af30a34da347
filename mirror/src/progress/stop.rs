//! Why a partition is not copied, and what to do about it. Pure.

use rdkafka::error::RDKafkaErrorCode as Code;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stop {
    /// On the source.
    pub offset: i64,
    pub cause: Cause,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    TooLarge,
    LargerThanSegment,
    Timestamp,
    InvalidRecord,
    Unreadable,
    Missed,
    Diverged,
    Foreign,
    /// Either log cannot answer for now. It is never stored.
    Unavailable,
}

impl Cause {
    /// Of a record that the target refuses.
    pub(crate) fn of(code: Code) -> Self {
        match code {
            Code::MessageSizeTooLarge => Self::TooLarge,
            Code::MessageBatchTooLarge => Self::LargerThanSegment,
            Code::InvalidTimestamp => Self::Timestamp,
            _ => Self::InvalidRecord,
        }
    }

    pub(crate) fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|it| it.as_str().map(str::to_owned)).unwrap_or_default()
    }

    /// Its label in the count of failures.
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::TooLarge | Self::LargerThanSegment | Self::Timestamp | Self::InvalidRecord => "refused",
            Self::Missed | Self::Diverged | Self::Foreign => "position",
            Self::Unreadable => "unreadable",
            Self::Unavailable => "unavailable",
        }
    }

    /// Whether only another attempt at the record shows if it still holds.
    pub(crate) fn is_tried_again(self) -> bool {
        matches!(self.kind(), "refused" | "unreadable")
    }

    pub(crate) fn remedy(self) -> &'static str {
        match self {
            Self::TooLarge => "Raise the copy's `max.message.bytes`, and send SIGHUP.",
            Self::LargerThanSegment => "Raise the copy's `segment.bytes`, and send SIGHUP.",
            Self::Timestamp => {
                "Raise the copy's `message.timestamp.after.max.ms`, or `message.timestamp.before.max.ms` for a record \
                 of the past, and send SIGHUP."
            }
            Self::InvalidRecord => {
                "A compacted topic takes no record without a key: change the copy's `cleanup.policy`. Else turn off \
                 the brokers' validation of its records. Then send SIGHUP."
            }
            Self::Unreadable => {
                "Make a sound replica the leader, and send SIGHUP. To give the batch up, delete the source's records up \
                 to its end, and set the source's `auto.offset.reset`."
            }
            Self::Missed | Self::Diverged => {
                "Delete the copy to have it copied again, or set the source's `auto.offset.reset` to go on anyway."
            }
            Self::Foreign => "Delete that topic.",
            Self::Unavailable => "Bring back the brokers that hold its replicas. It then goes on by itself.",
        }
    }
}
