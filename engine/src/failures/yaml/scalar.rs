//! What a scalar stands for. PyYAML quotes any text that looks like another type, so a bare one is typed by its looks.

use chrono::{DateTime, SubsecRound};
use replay_model::{Int, Value};

/// Python writes no more than 4,300, and reading takes quadratic time.
const MOST_DIGITS: usize = 5000;

/// `tag` is without its `!!`. One that names no type of the journal leaves the scalar a text.
pub(super) fn read(text: &str, tag: Option<&str>, is_bare: bool) -> Result<Value, String> {
    let typed = match tag {
        Some("binary") => binary(text),
        Some("null" | "bool" | "int" | "float" | "timestamp") => by_looks(text),
        None if is_bare => Some(by_looks(text).unwrap_or_else(|| Value::Str(text.into()))),
        _ => Some(Value::Str(text.into())),
    };
    typed.ok_or_else(|| format!("a value is no valid !!{}", tag.unwrap_or_default()))
}

fn binary(text: &str) -> Option<Value> {
    use base64::Engine;
    let digits: String = text.split_ascii_whitespace().collect();
    Some(Value::Bin(base64::prelude::BASE64_STANDARD.decode(digits).ok()?.into()))
}

fn by_looks(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Nil,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Value::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Value::Bool(false),
        ".inf" => Value::Float(f64::INFINITY),
        "-.inf" => Value::Float(f64::NEG_INFINITY),
        ".nan" => Value::Float(f64::NAN),
        _ => return integer(text).map(Value::Int).or_else(|| float(text)).or_else(|| timestamp(text)),
    })
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}

fn integer(text: &str) -> Option<Int> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let magnitude = match digits.strip_prefix("0x").filter(|digits| !digits.is_empty()) {
        Some(digits) => hex::decode("0".repeat(digits.len() % 2) + digits).ok()?,
        None if !is_digits(digits) || digits.len() > MOST_DIGITS => return None,
        // With a leading zero it is text if it has an 8 or a 9, and else octal, which is never written.
        None if digits.starts_with('0') && digits != "0" => return None,
        None => digits.parse::<num_bigint::BigUint>().ok()?.to_bytes_be(),
    };
    Some(Int::from_magnitude(text.starts_with('-'), &magnitude))
}

/// A YAML 1.1 float needs a point, and a sign in any exponent.
fn float(text: &str) -> Option<Value> {
    let (whole, fraction) = text.strip_prefix('-').unwrap_or(text).split_once('.')?;
    let is_signed = fraction.split_once(['e', 'E']).is_none_or(|(_, exponent)| exponent.starts_with(['+', '-']));
    text.parse().ok().filter(|_| is_digits(whole) && is_signed).map(Value::Float)
}

/// Without an offset it is no instant, and stays a text.
fn timestamp(text: &str) -> Option<Value> {
    let instant = DateTime::parse_from_rfc3339(text).ok().filter(|_| !text.ends_with('z'))?;
    Some(Value::DateTime(instant.to_utc().trunc_subsecs(6)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_scalar_is_typed_as_python_types_it() {
        let instant = DateTime::from_timestamp(3600, 500_000_000).unwrap();
        for (text, expected) in [
            ("-18446744073709551616", Value::Int(Int::from_magnitude(true, &[1, 0, 0, 0, 0, 0, 0, 0, 0]))),
            ("0", Value::Int(0.into())),
            ("1.0e+17", Value::Float(1e17)),
            ("1970-01-01 03:00:00.500000+02:00", Value::DateTime(instant)),
        ] {
            assert_eq!(read(text, None, true), Ok(expected));
            assert_eq!(read(text, None, false), Ok(Value::Str(text.into())));
        }
        for text in ["1e5", "1.0e5", "1.2.3", "089", "0x", "0o7", "y", "inf", "-"] {
            assert_eq!(read(text, None, true), Ok(Value::Str(text.into())));
        }
    }
}
