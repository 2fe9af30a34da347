use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::error::Result;
use crate::manifest::Manifest;
use crate::msgpack::{Encode, Field, RecordWriter, Token, Unknown};

const SECONDS: RangeInclusive<i64> = -62_135_510_961..=253_402_297_199;
const MICROSECONDS: RangeInclusive<i64> = 0..=999_999;

/// The date of a revision or release.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitDate {
    pub seconds: i64,
    pub microseconds: u32,
    /// As it was written, garbage included.
    pub offset_bytes: Bytes,
}

impl GitDate {
    /// 0 when the bytes do not parse.
    pub fn offset_minutes(&self) -> i16 {
        super::zone::minutes(&self.offset_bytes).unwrap_or(0)
    }

    pub(super) fn decode(field: &Field<'_>) -> Result<Self> {
        if field.is_blank() {
            return Err(field.broken("expected a date or nil, found an empty value"));
        }
        match field.required()? {
            Token::Map(_) => Self::decode_record(field),
            Token::DateTime(instant) => Ok(Self {
                seconds: check_range(field, Some(instant.timestamp()), SECONDS)?,
                microseconds: instant.timestamp_subsec_micros(),
                offset_bytes: format_offset(instant.offset().local_minus_utc().div_euclid(60), false),
            }),
            Token::Int(_) | Token::WideInt { .. } => {
                Ok(Self { seconds: int_in(field, SECONDS)?, microseconds: 0, offset_bytes: format_offset(0, false) })
            }
            token => Err(field.broken(format_args!("expected a date, found {}", token.kind()))),
        }
    }

    fn decode_record(record: &Field<'_>) -> Result<Self> {
        let [timestamp, offset_bytes, offset, negative_utc] =
            record.record(["timestamp", "offset_bytes", "offset", "negative_utc"], Unknown::Ignore)?;
        let (seconds, microseconds) = if let Token::Map(_) = timestamp.required()? {
            let [seconds, microseconds] = timestamp.record(["seconds", "microseconds"], Unknown::Ignore)?;
            (seconds.or(0, |field| int_in(field, SECONDS))?, microseconds.or(0, |field| int_in(field, MICROSECONDS))?)
        } else {
            (int_in(&timestamp, SECONDS)?, 0)
        };
        let offset_bytes = match offset_bytes.token {
            Some(_) => offset_bytes.bytes()?,
            None => decode_numeric_offset(&offset, &negative_utc)?,
        };
        Ok(Self { seconds, microseconds: microseconds as u32, offset_bytes })
    }

    pub(super) fn write(&self, manifest: &mut Manifest) {
        manifest.display(self.seconds);
        if self.microseconds != 0 {
            manifest.raw(format!(".{:06}", self.microseconds).trim_end_matches('0'));
        }
        manifest.raw(" ").indented(&self.offset_bytes);
    }
}

fn int_in(field: &Field<'_>, range: RangeInclusive<i64>) -> Result<i64> {
    check_range(field, field.int()?.to_i64(), range)
}

fn check_range(field: &Field<'_>, value: Option<i64>, range: RangeInclusive<i64>) -> Result<i64> {
    value
        .filter(|value| range.contains(value))
        .ok_or_else(|| field.broken(format_args!("must be from {} to {}", range.start(), range.end())))
}

/// The old form of an offset: minutes, and a flag for `-0000`.
fn decode_numeric_offset(offset: &Field<'_>, negative_utc: &Field<'_>) -> Result<Bytes> {
    let minutes = offset.required()?.to_int().and_then(|minutes| i16::try_from(minutes.to_i64()?).ok());
    let minutes = minutes.ok_or_else(|| offset.malformed("expected minutes, from -32768 to 32767"))?;
    let is_negative = negative_utc.optional(Field::bool)?.unwrap_or(false);
    if is_negative && minutes > 0 {
        return Err(negative_utc.malformed("set beside a positive offset"));
    }
    Ok(format_offset(minutes.into(), is_negative))
}

fn format_offset(minutes: i32, negative_utc: bool) -> Bytes {
    let sign = if minutes < 0 || negative_utc { '-' } else { '+' };
    format!("{sign}{:02}{:02}", minutes.abs() / 60, minutes.abs() % 60).into()
}

impl Encode for GitDate {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out).field("timestamp", &Timestamp(self)).field("offset_bytes", &self.offset_bytes);
    }
}

struct Timestamp<'a>(&'a GitDate);

impl Encode for Timestamp<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out).field("seconds", &self.0.seconds).field("microseconds", &i64::from(self.0.microseconds));
    }
}
