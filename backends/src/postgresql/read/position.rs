//! Where a scan goes on.

use std::fmt;

use replay_storage::Range;

use super::layouts::Layout;
use super::record::{self, Record};
use crate::postgresql::tables::Kind;

/// The binary values of a layout's [order](Layout::order). A page starts at the first row that is not below them.
/// Its text, which users keep, is those values in hex with dots between them.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Position(pub(super) Vec<Vec<u8>>);

impl Position {
    pub(super) fn first(layout: &Layout, range: Range) -> Self {
        if layout.is_by_hash() { Self::at(layout, lowest_hash_at(range.first)) } else { Self::at_id(layout, i64::MIN) }
    }

    /// Before every row with this serial id.
    pub(super) fn at_id(layout: &Layout, id: i64) -> Self {
        Self::at(layout, id.to_be_bytes().to_vec())
    }

    /// As a date, the lowest number is `-infinity`.
    fn at(layout: &Layout, lead: Vec<u8>) -> Self {
        let lowest = |kind| if kind == Kind::Bytes || kind == Kind::Text { &[][..] } else { &LOWEST_NUMBER[..] };
        let rest = layout.order().iter().skip(1).map(|(_, kind)| lowest(*kind).to_vec());
        Self([lead].into_iter().chain(rest).collect())
    }

    pub(super) fn of(layout: &Layout, record: &Record) -> Self {
        let mut fields = record.fields_from(0);
        let values = layout.order().iter().map(|(_, kind)| match kind {
            Kind::Bytes | Kind::Text => fields.raw().unwrap_or_default().to_vec(),
            _ => fields.optional_int().unwrap_or(i64::MIN).to_be_bytes().to_vec(),
        });
        Self(values.collect())
    }

    pub(super) fn parse(layout: &Layout, range: Range, text: &str) -> Option<Self> {
        let values: Vec<_> = text.split('.').map(|value| hex::decode(value).ok()).collect::<Option<_>>()?;
        let mut pairs = values.iter().zip(layout.order());
        let is_valid = values.len() == layout.order().len()
            && pairs.all(|(value, (_, kind))| matches!(kind, Kind::Bytes | Kind::Text) || value.len() == 8)
            && (!layout.is_by_hash() || range.places().contains(&Range::place_of(&values[0])));
        is_valid.then_some(Self(values))
    }

    pub(super) fn hash(&self) -> &[u8] {
        &self.0[0]
    }

    pub(super) fn id(&self) -> i64 {
        record::int(&self.0[0]).unwrap_or(i64::MIN)
    }
}

const LOWEST_NUMBER: [u8; 8] = i64::MIN.to_be_bytes();

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(hex::encode)).join("."))
    }
}

/// A hash of under eight bytes sorts before the same one padded with zeros, and has the same place.
pub(super) fn lowest_hash_at(place: u64) -> Vec<u8> {
    place.to_be_bytes()[..8 - place.trailing_zeros() as usize / 8].to_vec()
}

#[cfg(test)]
mod tests {
    use replay_model::ObjectType;

    use super::*;

    #[test]
    fn a_position_is_read_from_its_text() {
        let range = Range::ALL.part(1, 2);
        for layout in ObjectType::ALL.map(Layout::of) {
            let first = Position::first(layout, range);
            assert_eq!(Position::parse(layout, range, &first.to_string()), Some(first));
            for text in ["", "7f", "zz", "80.00.00.00.00.00"] {
                assert_eq!(Position::parse(layout, range, text), None, "{text}");
            }
        }
    }

    #[test]
    fn a_short_hash_is_in_the_range_of_its_place() {
        assert_eq!(lowest_hash_at(0), [0_u8; 0]);
        assert_eq!(lowest_hash_at(0x8000_0100_0000_0000), [0x80, 0, 1]);
        assert_eq!(lowest_hash_at(u64::MAX), [0xff; 8]);
    }
}
