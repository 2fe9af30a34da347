//! The canonical encoding: shortest heads, floats in 64 bits.
//!
//! The results of `rmp` are dropped here, as writing to a `Vec` cannot fail.

use bytes::Bytes;
use bytestring::ByteString;
use rmp::{Marker, encode as rmp_write};

use super::{EXT_NEGATIVE_INT, EXT_POSITIVE_INT, EXT_TIMESTAMP};
use crate::{DateTime, Int};

pub(crate) trait Encode {
    fn encode(&self, out: &mut Vec<u8>);

    fn encoded(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }
}

/// Writes a map of at most 15 named fields, whose head is then a single byte.
pub(crate) struct RecordWriter<'a> {
    out: &'a mut Vec<u8>,
    head: usize,
    fields: u8,
}

impl<'a> RecordWriter<'a> {
    pub(crate) fn new(out: &'a mut Vec<u8>) -> Self {
        let head = out.len();
        out.push(Marker::FixMap(0).to_u8());
        Self { out, head, fields: 0 }
    }

    pub(crate) fn field(&mut self, name: &str, value: &(impl Encode + ?Sized)) -> &mut Self {
        self.fields += 1;
        self.out[self.head] = Marker::FixMap(self.fields).to_u8();
        name.encode(self.out);
        value.encode(self.out);
        self
    }

    pub(crate) fn unless_nil(&mut self, name: &str, value: &Option<impl Encode>) -> &mut Self {
        match value {
            Some(value) => self.field(name, value),
            None => self,
        }
    }
}

pub(crate) fn write_array_head(len: usize, out: &mut Vec<u8>) {
    let _ = rmp_write::write_array_len(out, len as u32);
}

/// Pairs that are written as a map.
pub(crate) struct AsMap<'a, K, V>(pub(crate) &'a [(K, V)]);

impl<K: Encode, V: Encode> Encode for AsMap<'_, K, V> {
    fn encode(&self, out: &mut Vec<u8>) {
        let _ = rmp_write::write_map_len(out, self.0.len() as u32);
        for (key, value) in self.0 {
            key.encode(out);
            value.encode(out);
        }
    }
}

fn write_ext(code: i8, payload: &[u8], out: &mut Vec<u8>) {
    let _ = rmp_write::write_ext_meta(out, payload.len() as u32, code);
    out.extend_from_slice(payload);
}

macro_rules! encode_with {
    ($($type:ty: |$value:pat_param, $out:ident| $write:expr;)*) => {
        $(impl Encode for $type {
            fn encode(&self, $out: &mut Vec<u8>) {
                let $value = self;
                let _ = $write;
            }
        })*
    };
}

encode_with! {
    (): |_, out| rmp_write::write_nil(out);
    bool: |value, out| rmp_write::write_bool(out, *value);
    i64: |value, out| rmp_write::write_sint(out, *value);
    f64: |value, out| rmp_write::write_f64(out, *value);
    str: |value, out| rmp_write::write_str(out, value);
    ByteString: |value, out| rmp_write::write_str(out, value);
    [u8]: |value, out| rmp_write::write_bin(out, value);
    Bytes: |value, out| rmp_write::write_bin(out, value);
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.encode(out),
            None => ().encode(out),
        }
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        write_array_head(self.len(), out);
        for item in self {
            item.encode(out);
        }
    }
}

/// One of a revision's extra headers.
impl Encode for (Bytes, Bytes) {
    fn encode(&self, out: &mut Vec<u8>) {
        write_array_head(2, out);
        self.0.encode(out);
        self.1.encode(out);
    }
}

impl Encode for Int {
    fn encode(&self, out: &mut Vec<u8>) {
        if let Some(small) = self.to_i64() {
            return small.encode(out);
        }
        let magnitude = self.magnitude();
        if self.is_negative() {
            write_ext(EXT_NEGATIVE_INT, &magnitude, out);
        } else if magnitude.len() == 8 {
            out.push(Marker::U64.to_u8());
            out.extend_from_slice(&magnitude);
        } else {
            write_ext(EXT_POSITIVE_INT, &magnitude, out);
        }
    }
}

impl Encode for DateTime {
    fn encode(&self, out: &mut Vec<u8>) {
        let (seconds, nanos) = (self.timestamp(), self.timestamp_subsec_nanos());
        match (u32::try_from(seconds), u64::try_from(seconds)) {
            (Ok(seconds), _) if nanos == 0 => write_ext(EXT_TIMESTAMP, &seconds.to_be_bytes(), out),
            (_, Ok(seconds)) if seconds < 1 << 34 => {
                write_ext(EXT_TIMESTAMP, &(u64::from(nanos) << 34 | seconds).to_be_bytes(), out);
            }
            _ => write_ext(EXT_TIMESTAMP, &[&nanos.to_be_bytes()[..], &seconds.to_be_bytes()].concat(), out),
        }
    }
}
