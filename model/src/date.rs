//! Instants, as timestamps and as text.

use chrono::{Datelike, FixedOffset, NaiveDate, NaiveDateTime, SubsecRound};

/// An instant in the years 1 to 9999, to the microsecond.
pub type DateTime = chrono::DateTime<chrono::Utc>;

/// Reads the payload of msgpack's timestamp extension.
pub(crate) fn from_timestamp_payload(payload: &[u8]) -> Option<DateTime> {
    let (seconds, nanos) = match payload.len() {
        4 => (u32::from_be_bytes(payload.try_into().ok()?).into(), 0),
        8 => {
            let bits = u64::from_be_bytes(payload.try_into().ok()?);
            ((bits & ((1 << 34) - 1)) as i64, (bits >> 34) as u32)
        }
        _ => {
            let (nanos, seconds) = payload.split_first_chunk()?;
            (i64::from_be_bytes(seconds.try_into().ok()?), u32::from_be_bytes(*nanos))
        }
    };
    DateTime::from_timestamp(seconds, nanos - nanos % 1000).filter(is_in_range)
}

fn is_in_range(instant: &DateTime) -> bool {
    // chrono writes a leap second as more than a second of nanoseconds.
    (1..=9999).contains(&instant.year()) && instant.timestamp_subsec_nanos() < 1_000_000_000
}

/// What an ISO 8601 text holds.
pub(crate) enum DateText {
    Instant(chrono::DateTime<FixedOffset>),
    /// A date without an offset.
    Naive,
}

impl DateText {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (date, time) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
        if time.is_empty() {
            return Some(Self::Naive);
        }
        let time = time.strip_prefix(['T', ' '])?;
        let (time, offset) = chrono::NaiveTime::parse_and_remainder(time, "%H:%M:%S%.f")
            .or_else(|_| chrono::NaiveTime::parse_and_remainder(time, "%H:%M"))
            .ok()?;
        if offset.is_empty() {
            return Some(Self::Naive);
        }
        let local = NaiveDateTime::new(date, time.trunc_subsecs(6));
        let instant = local.and_local_timezone(parse_offset(offset)?).single()?;
        is_in_range(&instant.to_utc()).then_some(Self::Instant(instant))
    }
}

/// `Z`, `+02`, `+0200` or `+02:00`.
fn parse_offset(text: &str) -> Option<FixedOffset> {
    let mut parsed = chrono::format::Parsed::new();
    chrono::format::parse(&mut parsed, text, chrono::format::StrftimeItems::new("%#z")).ok()?;
    parsed.to_fixed_offset().ok()
}

/// As it stands in the Kafka key of a visit or status.
pub(crate) fn key_text(instant: &DateTime) -> String {
    let fraction = if instant.timestamp_subsec_micros() == 0 { "" } else { "%.6f" };
    format!("{}{}+00:00", instant.format("%Y-%m-%d %H:%M:%S"), instant.format(fraction))
}
