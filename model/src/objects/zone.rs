//! The minutes in a git date's zone, read as swh.model reads them: with Python's `int`, which is generous.

/// The first of each run of ten decimal digits, in the Unicode 14 of Python 3.11.
#[rustfmt::skip]
const ZEROS: [u32; 66] = [
    0x30, 0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xde6, 0xe50, 0xed0, 0xf20,
    0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80, 0x1a90, 0x1b50, 0x1bb0, 0x1c40, 0x1c50, 0xa620, 0xa8d0,
    0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0, 0xff10, 0x104a0, 0x10d30, 0x11066, 0x110f0, 0x11136, 0x111d0, 0x112f0,
    0x11450, 0x114d0, 0x11650, 0x116c0, 0x11730, 0x118e0, 0x11950, 0x11c50, 0x11d50, 0x11da0, 0x16a60, 0x16ac0, 0x16b50,
    0x1d7ce, 0x1d7d8, 0x1d7e2, 0x1d7ec, 0x1d7f6, 0x1e140, 0x1e2f0, 0x1e950, 0x1fbf0,
];

/// A sign, the hours, and two characters of minutes if there are more than two in all.
pub(super) fn minutes(zone: &[u8]) -> Option<i16> {
    let (sign, text) = split_sign(str::from_utf8(zone).ok()?)?;
    let (hours, minutes) = match text.char_indices().nth_back(1) {
        Some((at, _)) if at > 0 => (integer(&text[..at])?, integer(&text[at..])?),
        _ => (integer(text)?, 0),
    };
    i16::try_from(sign * (hours * 60 + minutes)).ok().filter(|_| (0..60).contains(&minutes))
}

fn split_sign(text: &str) -> Option<(i64, &str)> {
    text.strip_prefix('+').map(|rest| (1, rest)).or(text.strip_prefix('-').map(|rest| (-1, rest)))
}

/// Takes white space around it, a sign of its own, and one `_` between digits. `None` too if it is far too large.
fn integer(text: &str) -> Option<i64> {
    let text = text.trim();
    let (sign, digits) = split_sign(text).unwrap_or((1, text));
    if digits.split('_').any(str::is_empty) {
        return None;
    }
    let mut digits = digits.chars().filter(|character| *character != '_');
    let value = digits.try_fold(0_u32, |value, character| value.checked_mul(10)?.checked_add(digit(character)?))?;
    Some(sign * i64::from(value))
}

fn digit(character: char) -> Option<u32> {
    ZEROS.iter().find_map(|zero| u32::from(character).checked_sub(*zero).filter(|value| *value < 10))
}
