//! Writes a journal value as YAML that Python's `yaml.safe_load` gives back unchanged.

use chrono::SecondsFormat;
use replay_model::{Int, Value};
use serde::{Serialize, Serializer};
pub(in crate::failures) use serde_saphyr::SerializeError as Error;
use serde_saphyr::{DoubleQuoted, Tagged};

pub(in crate::failures) fn to_string(value: &Value) -> Result<String, Error> {
    serde_saphyr::to_string(&Yaml(value))
}

struct Yaml<'a>(&'a Value);

impl Serialize for Yaml<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let tagged = |tag: &str, text: String| Tagged(text, Some(format!("tag:yaml.org,2002:{tag}")));
        match self.0 {
            Value::Nil => out.serialize_none(),
            Value::Bool(value) => out.serialize_bool(*value),
            Value::Int(value) => match value.to_i64() {
                Some(small) => out.serialize_i64(small),
                None => tagged("int", in_hex(value)).serialize(out),
            },
            Value::Float(value) => out.serialize_f64(*value),
            Value::Str(text) if is_plain_word(text) => out.serialize_str(text),
            Value::Str(text) => DoubleQuoted(&**text).serialize(out),
            Value::Bin(bytes) => out.serialize_bytes(bytes),
            Value::DateTime(time) => {
                tagged("timestamp", time.to_rfc3339_opts(SecondsFormat::AutoSi, false)).serialize(out)
            }
            Value::Array(items) => out.collect_seq(items.iter().map(Yaml)),
            Value::Map(pairs) => out.collect_map(pairs.iter().map(|(key, value)| (Yaml(key), Yaml(value)))),
        }
    }
}

/// Python's YAML 1.1 gives a meaning to many bare texts, such as `=`, `1:30` and dates, so only names stay bare.
fn is_plain_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Python refuses to read a long number in decimal.
fn in_hex(value: &Int) -> String {
    format!("{}0x{}", if value.is_negative() { "-" } else { "" }, hex::encode(value.magnitude()))
}
