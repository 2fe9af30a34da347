//! What a scalar means, in every spelling that YAML 1.1 and templating tools produce.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

#[cfg(feature = "model")]
use replay_model::ObjectType;
use secrecy::SecretString;

use super::{ConfigError, FromSetting, Setting};

/// Long enough to mean "never", short enough to add to any clock.
const LONGEST_DURATION: Duration = Duration::from_secs(10 * 365 * 86_400);

const LARGEST_EXACT_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

impl FromSetting for String {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.parse("text", |text| Some(text.to_owned()))
    }
}

impl FromSetting for SecretString {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.read::<String>().map(Self::from)
    }
}

impl FromSetting for PathBuf {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.parse("a path", |text| (!text.is_empty()).then(|| text.into()))
    }
}

impl FromSetting for bool {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.parse("true or false", |text| match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        })
    }
}

#[cfg(feature = "model")]
impl FromSetting for ObjectType {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.one_of(&ObjectType::ALL.map(|object_type| (object_type.name(), object_type)))
    }
}

macro_rules! integers {
    ($($type:ty: $base:ty),*) => {$(
        impl FromSetting for $type {
            fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
                let expected = format!("a whole number from {} to {}", Self::MIN, Self::MAX);
                setting.parse(&expected, |text| Self::try_from(<$base>::try_from(integer(text)?).ok()?).ok())
            }
        }
    )*};
}

integers!(u16: u16, u32: u32, u64: u64, usize: usize, i32: i32, i64: i64);
integers!(NonZeroU32: u32, NonZeroU64: u64, NonZeroUsize: usize);

impl FromSetting for f64 {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.parse("a number", number)
    }
}

/// Seconds, or a text with units such as `500ms` or `10 min`.
impl FromSetting for Duration {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let duration = setting.parse("seconds, or a time such as `500ms` or `10min`", |text| match number(text) {
            Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            None => humantime::parse_duration(text).ok(),
        })?;
        Ok(duration.min(LONGEST_DURATION))
    }
}

/// A number of bytes above 0, plain or with a unit such as `64 MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteSize(pub usize);

impl FromSetting for ByteSize {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.parse("a size above 0, in bytes or such as `64 MiB`", |text| {
            let bytes = integer(text).or_else(|| Some(text.trim().parse::<bytesize::ByteSize>().ok()?.0.into()))?;
            usize::try_from(bytes).ok().filter(|bytes| *bytes > 0).map(Self)
        })
    }
}

/// YAML 1.1's integers: `1_000`, `0x1f`, `0b11`, octal `0755` and base-60 `1:30`. Also Helm's `5.24288e+08`.
fn integer(text: &str) -> Option<i128> {
    let text = text.trim().replace('_', "");
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text.strip_prefix('+').unwrap_or(&text)),
    };
    let in_radix = |digits: &str, radix| u64::from_str_radix(digits, radix).ok();
    let magnitude = if let Some(digits) = digits.strip_prefix("0x") {
        in_radix(digits, 16)
    } else if let Some(digits) = digits.strip_prefix("0b") {
        in_radix(digits, 2)
    } else if digits.contains(':') {
        digits.split(':').try_fold(0_u64, |sum, part| sum.checked_mul(60)?.checked_add(in_radix(part, 10)?))
    } else if digits.starts_with('0') {
        in_radix(digits, 8).or_else(|| in_radix(digits, 10))
    } else {
        in_radix(digits, 10)
    };
    let is_whole = |float: &f64| float.fract() == 0.0 && (0.0..=LARGEST_EXACT_FLOAT).contains(float);
    let magnitude = magnitude.or_else(|| digits.parse::<f64>().ok().filter(is_whole).map(|float| float as u64))?;
    Some(sign * i128::from(magnitude))
}

fn number(text: &str) -> Option<f64> {
    let float = || text.trim().replace('_', "").parse().ok().filter(|number: &f64| number.is_finite());
    integer(text).map(|whole| whole as f64).or_else(float)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_read_in_every_spelling() {
        let spellings = ["1_000", "0x1f", "0755", "-1:30", "200.0", "5.24288e+08", "1e+09"];
        assert_eq!(spellings.map(integer), [1000, 31, 493, -90, 200, 524_288_000, 1_000_000_000].map(Some));
        assert_eq!(["1.5", "1e30", "inf", "nan", "--1", ""].map(integer), [None; 6]);
    }
}
