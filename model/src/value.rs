use bytes::Bytes;
use bytestring::ByteString;

use crate::{DateTime, DecodeError, Int};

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
    /// Fails if the value nests deeper than `max_depth`.
    pub fn decode(_message: &Bytes, _max_depth: usize) -> Result<Self, DecodeError> {
        todo!()
    }

    /// Appends the canonical encoding.
    pub fn encode(&self, _out: &mut Vec<u8>) {
        todo!()
    }
}
