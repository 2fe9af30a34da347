//! Values without a fixed shape.

use bytes::Bytes;
use bytestring::ByteString;

use crate::error::Result;
use crate::msgpack::{AsMap, Cursor, Encode, Field, Token, merge_repeated_keys};
use crate::{DateTime, Int};

/// Free-form metadata, in wire order.
pub type Metadata = Vec<(ByteString, Value)>;

/// Any value of the journal's msgpack dialect, for what has no fixed shape.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Nil,
    Bool(bool),
    Int(Int),
    Float(f64),
    Str(ByteString),
    Bin(Bytes),
    DateTime(DateTime),
    Array(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

impl Value {
    /// How deep a decoded value may nest, so that code can recurse over one on any thread.
    pub const MAX_DEPTH: usize = 256;
    /// How many values a decoded one may hold, as each takes 40 times the memory of its shortest encoding.
    pub const MAX_VALUES: usize = 4_000_000;

    /// Fails if the value nests deeper than `max_depth`, or is past [`Self::MAX_DEPTH`] or [`Self::MAX_VALUES`].
    pub fn decode(message: &Bytes, max_depth: usize) -> Result<Self> {
        Cursor::check_message(message)?;
        Builder::build(&Field::of_message(message)?, max_depth.min(Self::MAX_DEPTH))
    }

    /// Appends the canonical encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Nil => ().encode(out),
            Self::Bool(value) => value.encode(out),
            Self::Int(value) => value.encode(out),
            Self::Float(value) => value.encode(out),
            Self::Str(value) => value.encode(out),
            Self::Bin(value) => value.encode(out),
            Self::DateTime(value) => value.encode(out),
            Self::Array(values) => values.encode(out),
            Self::Map(pairs) => AsMap(pairs).encode(out),
        }
    }

    /// Appends the canonical encoding of metadata, which is a map.
    pub fn encode_metadata(metadata: &Metadata, out: &mut Vec<u8>) {
        AsMap(metadata).encode(out);
    }
}

impl Encode for Value {
    fn encode(&self, out: &mut Vec<u8>) {
        Self::encode(self, out);
    }
}

pub(crate) fn decode_metadata(field: &Field<'_>) -> Result<Metadata> {
    let Value::Map(pairs) = Builder::build(field, Value::MAX_DEPTH)? else {
        return Err(field.broken("expected a map"));
    };
    pairs
        .into_iter()
        .map(|(key, value)| match key {
            Value::Str(key) => Ok((key, value)),
            _ => Err(field.broken("a key is not a str")),
        })
        .collect()
}

struct Builder<'a> {
    field: Field<'a>,
    cursor: Cursor<'a>,
    max_depth: usize,
    values: usize,
}

impl<'a> Builder<'a> {
    fn build(field: &Field<'a>, max_depth: usize) -> Result<Value> {
        Self { field: *field, cursor: field.content, max_depth, values: 0 }.value(field.required()?, 0)
    }

    fn value(&mut self, token: Token<'a>, depth: usize) -> Result<Value> {
        let message = self.cursor.message;
        Ok(match token {
            Token::Nil => Value::Nil,
            Token::Bool(value) => Value::Bool(value),
            Token::Int(value) => Value::Int(value.into()),
            Token::WideInt { negative, magnitude } => Value::Int(Int::from_magnitude(negative, magnitude)),
            Token::Float(value) => Value::Float(value),
            Token::Str(text) => Value::Str(self.cursor.share(text)),
            Token::Bin(bytes) => Value::Bin(message.slice_ref(bytes)),
            Token::DateTime(instant) => Value::DateTime(instant.to_utc()),
            Token::NaiveDateTime(text) => legacy_datetime(text),
            Token::Array(len) => Value::Array(self.array(len, depth + 1)?),
            Token::Map(len) => Value::Map(self.map(len, depth + 1)?),
        })
    }

    fn array(&mut self, len: usize, depth: usize) -> Result<Vec<Value>> {
        self.make_room(len, depth)?;
        let mut values = Vec::with_capacity(len);
        for _ in 0..len {
            values.push(self.next(depth)?);
        }
        Ok(values)
    }

    fn map(&mut self, len: usize, depth: usize) -> Result<Vec<(Value, Value)>> {
        self.make_room(len * 2, depth)?;
        let mut pairs = Vec::with_capacity(len);
        for _ in 0..len {
            pairs.push((self.next(depth)?, self.next(depth)?));
        }
        Ok(merge_repeated_keys(pairs, Encode::encoded))
    }

    fn next(&mut self, depth: usize) -> Result<Value> {
        let token = self.cursor.token()?;
        self.value(token, depth)
    }

    fn make_room(&mut self, values: usize, depth: usize) -> Result<()> {
        self.values += values;
        if depth > self.max_depth {
            return Err(self.field.broken(format_args!("more than {} levels of nesting", self.max_depth)));
        }
        if self.values > Value::MAX_VALUES {
            return Err(self.field.broken(format_args!("more than {} values", Value::MAX_VALUES)));
        }
        Ok(())
    }
}

/// Without an offset it is no instant, so it stays the map that it came as.
fn legacy_datetime(text: &str) -> Value {
    let pair = |key: &'static str, value: &str| (Value::Bin(key.into()), Value::Str(value.into()));
    Value::Map(vec![pair("swhtype", "datetime"), pair("d", text)])
}
