use std::borrow::Cow;
use std::fmt;

use num_bigint::{BigInt, Sign};

/// An integer of any size, as the journal's are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Int(Repr);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Repr {
    Small(i64),
    /// Outside `i64`.
    Big(Box<BigInt>),
}

impl Int {
    /// Writing in decimal takes quadratic time, so it stops at this size, near 4,900 digits.
    pub const MAX_DECIMAL_BYTES: usize = 2048;

    /// From a sign and a big-endian magnitude.
    pub fn from_magnitude(negative: bool, magnitude: &[u8]) -> Self {
        let big = BigInt::from_bytes_be(if negative { Sign::Minus } else { Sign::Plus }, magnitude);
        i64::try_from(&big).map_or_else(|_| Self(Repr::Big(big.into())), Self::from)
    }

    #[inline]
    pub fn to_i64(&self) -> Option<i64> {
        match self.0 {
            Repr::Small(value) => Some(value),
            Repr::Big(_) => None,
        }
    }

    pub fn is_negative(&self) -> bool {
        match &self.0 {
            Repr::Small(value) => *value < 0,
            Repr::Big(big) => big.sign() == Sign::Minus,
        }
    }

    /// Big-endian, without leading zeros.
    pub fn magnitude(&self) -> Cow<'_, [u8]> {
        match &self.0 {
            Repr::Small(value) => {
                value.unsigned_abs().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect()
            }
            Repr::Big(big) => big.magnitude().to_bytes_be().into(),
        }
    }

    /// `None` above [`Self::MAX_DECIMAL_BYTES`].
    pub(crate) fn to_decimal(&self) -> Option<String> {
        match &self.0 {
            Repr::Small(value) => Some(value.to_string()),
            Repr::Big(big) if big.bits() > 8 * Self::MAX_DECIMAL_BYTES as u64 => None,
            Repr::Big(big) => Some(big.to_string()),
        }
    }

    /// Of the magnitude.
    pub(crate) fn octal_digits(&self) -> String {
        match &self.0 {
            Repr::Small(value) => format!("{:o}", value.unsigned_abs()),
            Repr::Big(big) => big.magnitude().to_str_radix(8),
        }
    }

    fn sign(&self) -> &'static str {
        if self.is_negative() { "-" } else { "" }
    }
}

impl From<i64> for Int {
    #[inline]
    fn from(value: i64) -> Self {
        Self(Repr::Small(value))
    }
}

/// In decimal; above [`Int::MAX_DECIMAL_BYTES`], in hexadecimal after `0x`.
impl fmt::Display for Int {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_decimal() {
            Some(decimal) => f.write_str(&decimal),
            None => write!(f, "{}0x{}", self.sign(), hex::encode(self.magnitude())),
        }
    }
}
