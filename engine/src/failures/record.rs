//! A failure as Redis holds it. Pure. `docs/failures.md` describes the format, which later releases must still read.

use bytes::Bytes;
use chrono::{DateTime, SecondsFormat, Utc};
use replay_model::Value;

use super::key::FILE;
use super::{Failure, yaml};
use crate::journal::Message;

/// Past these, the record has no `obj`: it would be slow to load, and `kafka_message` holds the same.
const LARGEST_OBJ: usize = 1 << 20;
const DEEPEST_OBJ: usize = 100;
/// An id is a hash, but a broken message may carry anything in its place.
const LONGEST_ID: usize = 64;

pub(crate) struct Record {
    pub type_name: &'static str,
    /// In hex.
    pub id: Option<String>,
    obj: Option<Value>,
    exc: Vec<String>,
    message: Bytes,
}

impl Record {
    pub(super) fn new(message: &Message, failure: &Failure) -> Self {
        let raw = message.value.clone().unwrap_or_default();
        let obj = (raw.len() <= LARGEST_OBJ).then(|| obj(&raw, failure)).flatten();
        let id = match (&failure.object, &obj) {
            (Some(object), _) => object.id(),
            (None, obj) => obj.as_ref().and_then(stated_id),
        };
        let id = id.filter(|id| (1..=LONGEST_ID).contains(&id.len())).map(hex::encode);
        let (last, outer) = failure.causes.split_last().map_or(("", &[][..]), |(last, outer)| (last, outer));
        let exc = [&[message.place()], outer, &[format!("{}: {last}", failure.kind)]].concat();
        Self { type_name: message.object_type.name(), id, obj, exc, message: raw }
    }

    /// For a message that does not name its file.
    pub(super) fn of_file(message: &Message, failure: &Failure) -> Self {
        Self { type_name: FILE, id: None, ..Self::new(message, failure) }
    }

    pub(super) fn key(&self, time: DateTime<Utc>) -> String {
        let id = self.id.as_ref().map_or_else(String::new, |id| format!(":{id}"));
        format!("{}/{}{id}", time.to_rfc3339_opts(SecondsFormat::Micros, false), self.type_name)
    }

    pub(super) fn yaml(&self) -> Result<String, yaml::Error> {
        let text = |text: &str| Value::Str(text.into());
        let mut fields = vec![
            (text("exc"), Value::Array(self.exc.iter().map(|line| text(line)).collect())),
            (text("kafka_message"), Value::Bin(self.message.clone())),
        ];
        fields.extend(self.obj.clone().map(|obj| (text("obj"), obj)));
        yaml::to_string(&Value::Map(fields))
    }
}

/// The object in its canonical form, or else whatever the message decodes to.
fn obj(raw: &Bytes, failure: &Failure) -> Option<Value> {
    let Some(object) = &failure.object else { return Value::decode(raw, DEEPEST_OBJ).ok() };
    let mut canonical = Vec::new();
    object.encode(&mut canonical);
    Value::decode(&canonical.into(), DEEPEST_OBJ).ok()
}

fn stated_id(obj: &Value) -> Option<&Bytes> {
    let Value::Map(fields) = obj else { return None };
    fields.iter().find_map(|field| match field {
        (Value::Str(name), Value::Bin(id)) if name == "id" => Some(id),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use replay_model::ObjectType;

    use super::*;
    use crate::failures::Kind;
    use crate::journal::{Lease, Log};

    fn record(value: &[u8]) -> Record {
        let (lease, value) = (Lease::new(Log::File("f".into())), Some(Bytes::copy_from_slice(value)));
        let failure = Failure { kind: Kind::Malformed, causes: vec!["outer".into(), "inner".into()], object: None };
        Record::new(&Message::new(lease, 7, ObjectType::Origin, value), &failure)
    }

    #[test]
    fn a_record_names_its_time_type_id_place_and_causes() {
        let record = record(b"\x81\xa2id\xc4\x02\xab\xcd");
        assert_eq!(record.key(DateTime::UNIX_EPOCH), "1970-01-01T00:00:00.000000+00:00/origin:abcd");
        assert_eq!(record.exc, ["file f, byte 7", "outer", "Malformed: inner"]);
    }

    #[test]
    fn obj_is_left_out_when_undecodable_large_or_deep() {
        let nested = |depth: usize| [vec![0x91; depth - 1], vec![0x90]].concat();
        let large = [b"\xc6\x00\x10\x00\x00", &vec![0; 1 << 20][..]].concat();
        assert!(record(&nested(100)).yaml().unwrap().contains("obj"));
        for value in [&b"\xc1"[..], &large, &nested(101)] {
            let record = record(value);
            assert!(record.obj.is_none());
            assert!(record.key(DateTime::UNIX_EPOCH).ends_with("/origin"));
        }
    }
}
