use std::borrow::Cow;
use std::fmt;

/// An integer of any size, as the journal's are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Int(Repr);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Repr {
    Small(i64),
    /// Outside `i64`.
    Big(Box<Big>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Big {
    negative: bool,
    /// Big-endian, without leading zeros.
    magnitude: Vec<u8>,
}

impl Int {
    /// Writing in decimal takes quadratic time, so it stops at this size, near 4,900 digits.
    pub const MAX_DECIMAL_BYTES: usize = 2048;

    /// From a sign and a big-endian magnitude.
    pub fn from_magnitude(negative: bool, magnitude: &[u8]) -> Self {
        let magnitude = without_leading(0, magnitude);
        if magnitude.len() <= 8 {
            let value = magnitude.iter().fold(0, |value, &byte| value << 8 | i128::from(byte));
            if let Ok(small) = i64::try_from(if negative { -value } else { value }) {
                return small.into();
            }
        }
        Self(Repr::Big(Box::new(Big { negative, magnitude: magnitude.to_vec() })))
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
            Repr::Big(big) => big.negative,
        }
    }

    /// Big-endian, without leading zeros.
    pub fn magnitude(&self) -> Cow<'_, [u8]> {
        match &self.0 {
            Repr::Small(value) => without_leading(0, &value.unsigned_abs().to_be_bytes()).to_vec().into(),
            Repr::Big(big) => big.magnitude.as_slice().into(),
        }
    }

    /// `None` above [`Self::MAX_DECIMAL_BYTES`].
    pub(crate) fn to_decimal(&self) -> Option<String> {
        match &self.0 {
            Repr::Small(value) => Some(value.to_string()),
            Repr::Big(big) if big.magnitude.len() > Self::MAX_DECIMAL_BYTES => None,
            Repr::Big(big) => Some(format!("{}{}", self.sign(), decimal_digits(&big.magnitude))),
        }
    }

    /// The digits of the magnitude, in ASCII.
    pub(crate) fn octal_digits(&self) -> Vec<u8> {
        let mut digits = Vec::new();
        for bytes in self.magnitude().rchunks(3).rev() {
            let bits = big_endian(bytes);
            digits.extend((0..8).rev().map(|place| b'0' + ((bits >> (3 * place)) & 7) as u8));
        }
        match without_leading(b'0', &digits) {
            [] => vec![b'0'],
            digits => digits.to_vec(),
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

fn without_leading(zero: u8, digits: &[u8]) -> &[u8] {
    &digits[digits.iter().take_while(|&&digit| digit == zero).count()..]
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// For a magnitude above zero.
fn decimal_digits(magnitude: &[u8]) -> String {
    const BASE: u64 = 1_000_000_000;
    // Nine digits each, the lowest first.
    let mut groups: Vec<u64> = Vec::new();
    for word in magnitude.rchunks(4).rev() {
        let mut carry = big_endian(word);
        for group in &mut groups {
            let sum = (*group << 32) + carry;
            (*group, carry) = (sum % BASE, sum / BASE);
        }
        while carry > 0 {
            groups.push(carry % BASE);
            carry /= BASE;
        }
    }
    let padded: String = groups.iter().rev().map(|group| format!("{group:09}")).collect();
    padded.trim_start_matches('0').to_owned()
}
