//! Reads a record. A tag is at most a hint of a scalar's type: nothing is ever evaluated.

use std::collections::HashMap;

use replay_model::{Metadata, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::scalar;

/// Aliases of aliases grow exponentially, so what they copy is counted, in bytes of memory.
const MOST_COPIED: usize = 64 << 20;

/// The fields of a map. It is read no further than the field `last`.
pub(in crate::failures) fn fields(text: &str, last: Option<&str>) -> Result<Metadata, String> {
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), copied: 0, values: 0 };
    loop {
        match reader.event()? {
            Event::StreamStart { .. } | Event::DocumentStart { .. } => {}
            Event::MappingStart { .. } => break,
            _ => return Err("it is no YAML map".into()),
        }
    }
    let mut fields = Metadata::new();
    while fields.last().is_none_or(|(name, _)| Some(&**name) != last)
        && let Some(name) = reader.value(1)?
    {
        if let (Value::Str(name), Some(value)) = (name, reader.value(1)?) {
            fields.push((name, value));
        }
    }
    Ok(fields)
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
    copied: usize,
    values: usize,
}

impl<'a> Reader<'a> {
    fn event(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next_event().ok_or("the YAML ends early")? {
            Ok((event, _)) => Ok(event),
            Err(error) => Err(format!("bad YAML: {error}")),
        }
    }

    /// `None` at the end of a list or a map.
    fn value(&mut self, depth: usize) -> Result<Option<Value>, String> {
        self.values += 1;
        if depth > Value::MAX_DEPTH || self.values > Value::MAX_VALUES {
            return Err("it is too deep, or holds too many values".into());
        }
        let (value, anchor) = match self.event()? {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let tag = tag.map(|tag| tag.to_string());
                let tag = tag.as_deref().map(|tag| tag.trim_start_matches("tag:yaml.org,2002:"));
                (scalar::read(&value, tag, matches!(style, ScalarStyle::Plain { .. }))?, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => (Value::Array(self.items(depth)?), anchor_id),
            Event::MappingStart { anchor_id, .. } => {
                let mut items = self.items(depth)?.into_iter();
                (Value::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect()), anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let anchored = self.anchors.get(&anchor_id).ok_or("a value contains itself")?;
                (copy(anchored, depth, &mut self.copied)?, 0)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
            _ => return self.value(depth),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&value, depth, &mut self.copied)?);
        }
        Ok(Some(value))
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Value>, String> {
        std::iter::from_fn(|| self.value(depth + 1).transpose()).collect()
    }
}

fn copy(value: &Value, depth: usize, copied: &mut usize) -> Result<Value, String> {
    *copied += size_of::<Value>()
        + match value {
            Value::Str(text) => text.len(),
            Value::Bin(bytes) => bytes.len(),
            Value::Int(number) => number.magnitude().len(),
            _ => 0,
        };
    if depth > Value::MAX_DEPTH || *copied > MOST_COPIED {
        return Err("its aliases expand too far".into());
    }
    let mut inner = |value| copy(value, depth + 1, copied);
    Ok(match value {
        Value::Array(items) => Value::Array(items.iter().map(inner).collect::<Result<_, _>>()?),
        Value::Map(pairs) => Value::Map(
            pairs.iter().map(|(key, value)| Ok((inner(key)?, inner(value)?))).collect::<Result<_, String>>()?,
        ),
        scalar => scalar.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_data_and_aliases_are_copies() {
        let tagged = "a: &x !!python/tuple\n- !!python/object/apply:os.getcwd []\n- !!python/name:os.getcwd ''\nb: *x";
        assert_eq!(fields(tagged, None).unwrap(), fields("{a: [[], ''], b: [[], '']}", None).unwrap());
    }

    #[test]
    fn reading_stops_at_the_last_wanted_field() {
        assert_eq!(fields("exc: null\nobj: !!binary '?'", Some("exc")), Ok(vec![("exc".into(), Value::Nil)]));
    }

    #[test]
    fn what_cannot_be_held_is_refused() {
        let chain = |first: &str, count: usize, copies: usize| {
            let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n}, ").repeat(copies));
            format!("a0: &a0 {first}\n{}", (0..count).map(level).collect::<String>())
        };
        for (text, problem) in [
            (chain(&"x".repeat(4000), 30, 9), "expand too far"),
            (chain("x", 300, 1), "expand too far"),
            ("a: &a [*a]".into(), "contains itself"),
            (format!("a: {}", "[".repeat(9000)), "bad YAML"),
            ("- a".into(), "no YAML map"),
            (String::new(), "no YAML map"),
        ] {
            let error = fields(&text, None).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
