//! What a message of the `content` topic says of its file. Pure.

use bytes::Bytes;
use replay_model::{DecodeError, Value};
use replay_storage::objstorage::{FileId, Hash};

use super::owner::{field, text};

/// It asks less of a message than a content does, as `swh objstorage replay` copies the file of any that has these fields.
#[derive(Clone, Debug, PartialEq)]
pub struct FileMessage {
    pub id: FileId,
    /// A tombstone's key and an old failure record have none.
    pub length: Option<u64>,
    /// Unless it is `visible`, the file is not copied.
    pub status: Option<String>,
}

impl FileMessage {
    pub fn decode(message: &Bytes) -> Result<Self, DecodeError> {
        let fields = Value::decode(message, Value::MAX_DEPTH)?;
        let digest = |hash: Hash| match field(&fields, hash.name()) {
            None | Some(Value::Nil) => None,
            Some(Value::Bin(digest)) => Some((hash, &digest[..])),
            Some(_) => Some((hash, &[][..])),
        };
        let id = FileId::new(Hash::ALL.into_iter().filter_map(digest))
            .ok_or_else(|| DecodeError::Malformed("it has no hash, or one of the wrong size".into()))?;
        let length = match field(&fields, "length") {
            Some(Value::Int(length)) => length.to_i64().and_then(|length| length.try_into().ok()),
            _ => None,
        };
        Ok(Self { id, length, status: text(&fields, "status").map(str::to_owned) })
    }

    pub(crate) fn encode(&self) -> Bytes {
        let hashes = self.id.hashes().map(|(hash, digest)| (hash.name(), Value::Bin(Bytes::copy_from_slice(digest))));
        let length = self.length.map(|length| ("length", Value::Int(length.cast_signed().into())));
        let mut message = Vec::new();
        Value::Map(hashes.chain(length).map(|(name, value)| (Value::Str(name.into()), value)).collect())
            .encode(&mut message);
        message.into()
    }
}
