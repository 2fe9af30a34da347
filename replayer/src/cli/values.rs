//! Journal data for a person or as JSON. In neither form can it steer a terminal.

use std::io::{self, Write};

use chrono::{DateTime, SecondsFormat, Utc};
use replay_common::text::terminal_safe;
use replay_model::Value;
use serde_json::json;

/// Of one value, for a person. JSON has all.
const SHOWN_BYTES: usize = 4096;

pub(super) fn exact(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}

/// Bytes are hex, also as keys. An integer beyond 64 bits is a text.
pub(super) fn as_json(value: &Value) -> serde_json::Value {
    let key = |key| match as_json(key) {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    match value {
        Value::Nil => json!(null),
        Value::Bool(value) => json!(value),
        Value::Int(number) => number.to_i64().map_or_else(|| json!(number.to_string()), |number| json!(number)),
        Value::Float(number) => json!(number),
        Value::Str(text) => json!(**text),
        Value::Bin(bytes) => json!(hex::encode(bytes)),
        Value::DateTime(time) => json!(exact(*time)),
        Value::Array(items) => items.iter().map(as_json).collect(),
        Value::Map(pairs) => pairs.iter().map(|(name, value)| (key(name), as_json(value))).collect(),
    }
}

/// With escapes for the characters that JSON allows and a terminal obeys.
pub(super) fn json_text(value: &serde_json::Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match terminal_safe(character.encode_utf8(&mut [0; 4])) {
            std::borrow::Cow::Borrowed(_) => text.push(character),
            std::borrow::Cow::Owned(_) => text += &format!("\\u{:04x}", u32::from(character)),
        }
    }
    text
}

pub(super) fn write_tree(out: &mut impl Write, label: &str, value: &Value, indent: usize) -> io::Result<()> {
    writeln!(out, "{:indent$}{}", "", format!("{label} {}", on_one_line(value)).trim_end())?;
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| write_tree(out, "-", item, indent + 2)),
        Value::Map(pairs) => pairs.iter().try_for_each(|(key, value)| {
            let label = if let Value::Str(name) = key { terminal_safe(name).into_owned() } else { on_one_line(key) };
            write_tree(out, &format!("{label}:"), value, indent + 2)
        }),
        _ => Ok(()),
    }
}

/// Bytes are `b"text"` if they read as such, and else hex.
pub(super) fn on_one_line(value: &Value) -> String {
    match value {
        Value::Nil => "null".into(),
        Value::Bool(value) => value.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Str(text) => format!("{:?}", &**text),
        Value::Bin(bytes) if bytes.len() > SHOWN_BYTES => {
            format!("{}... ({} bytes)", on_one_line(&Value::Bin(bytes.slice(..SHOWN_BYTES))), bytes.len())
        }
        Value::Bin(bytes) => match str::from_utf8(bytes) {
            Ok(text) if text.chars().all(|c| !c.is_control() || c.is_whitespace()) => format!("b{text:?}"),
            _ => hex::encode(bytes),
        },
        Value::DateTime(time) => exact(*time),
        Value::Array(items) if items.is_empty() => "[]".into(),
        Value::Map(pairs) if pairs.is_empty() => "{}".into(),
        Value::Array(_) | Value::Map(_) => String::new(),
    }
}
