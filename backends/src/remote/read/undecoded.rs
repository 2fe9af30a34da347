//! Takes apart a reply that may be too large for a [`Value`](replay_model::Value), as a directory on PostgreSQL comes whole.

use bytes::Bytes;
use rmp::Marker;
use rmp::decode::{read_array_len, read_map_len};

/// The value under a short key of a map, be that key text or binary.
pub(super) fn field(map: &Bytes, name: &str) -> Option<Bytes> {
    let mut rest = &map[..];
    for _ in 0..read_map_len(&mut rest).ok()? {
        let (key, value) = (take_value(&mut rest)?, take_value(&mut rest)?);
        if matches!(key, [0xa0..=0xbf, key @ ..] | [0xc4, _, key @ ..] if key == name.as_bytes()) {
            return Some(map.slice_ref(value));
        }
    }
    None
}

pub(super) fn items(array: &Bytes) -> Option<Vec<Bytes>> {
    let mut rest = &array[..];
    (0..read_array_len(&mut rest).ok()?).map(|_| take_value(&mut rest).map(|item| array.slice_ref(item))).collect()
}

fn take_value<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (start, mut values_due) = (*rest, 1_usize);
    while values_due > 0 {
        let marker = Marker::from_u8(*rest.split_off_first()?);
        let mut length = |width: usize| {
            Some(rest.split_off(..width)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)))
        };
        let (bytes, values) = match marker {
            Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => (0, 0),
            Marker::U8 | Marker::I8 => (1, 0),
            Marker::U16 | Marker::I16 => (2, 0),
            Marker::U32 | Marker::I32 => (4, 0),
            Marker::U64 | Marker::I64 => (8, 0),
            Marker::FixStr(len) => (len.into(), 0),
            Marker::Str8 | Marker::Bin8 => (length(1)?, 0),
            Marker::Str16 | Marker::Bin16 => (length(2)?, 0),
            Marker::Str32 | Marker::Bin32 => (length(4)?, 0),
            Marker::FixArray(len) => (0, len.into()),
            Marker::Array16 => (0, length(2)?),
            Marker::Array32 => (0, length(4)?),
            Marker::FixMap(len) => (0, 2 * usize::from(len)),
            // No page of entries holds any other.
            _ => return None,
        };
        rest.split_off(..bytes)?;
        values_due = (values_due - 1).saturating_add(values);
    }
    Some(&start[..start.len() - rest.len()])
}
