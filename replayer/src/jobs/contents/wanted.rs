//! Whether a message of the `content` topic asks for a file. Pure.

use bytes::Bytes;
use replay_contents::File;
use replay_engine::journal::FileMessage;
use replay_model::DecodeError;

pub(super) enum Wanted {
    File(File),
    /// The content has this status, which is not `visible`.
    Nothing(String),
}

impl Wanted {
    pub(super) fn by(message: &Bytes) -> Result<Self, DecodeError> {
        let FileMessage { id, length, status } = FileMessage::decode(message)?;
        let lacks = |field| DecodeError::Malformed(format!("it has no `{field}`"));
        match status.ok_or_else(|| lacks("status"))? {
            status if status != "visible" => Ok(Self::Nothing(status)),
            _ => Ok(Self::File(File { id, length: length.ok_or_else(|| lacks("length"))? })),
        }
    }
}
