//! Which serial ids lie in a range.

use std::ops::RangeInclusive;

use replay_storage::Range;

/// A block has 256 ids. Checkpoints and the shares of other processes rely on that.
const BITS: u32 = 8;
/// A span costs an index probe, though it may hold no row.
const MOST_SPANS: usize = 256;
const MOST_BLOCKS: i64 = 1 << 16;

/// The first spans of `ids` that are in the range, and the id to go on at if they may not be all.
pub(super) fn spans(range: Range, ids: RangeInclusive<i64>) -> (Vec<RangeInclusive<i64>>, Option<i64>) {
    let mut spans: Vec<RangeInclusive<i64>> = Vec::new();
    let first_block = ids.start() >> BITS;
    for block in first_block..=ids.end() >> BITS {
        let (first, last) = (block << BITS, (block << BITS) | ((1 << BITS) - 1));
        if spans.len() == MOST_SPANS || block - first_block == MOST_BLOCKS {
            return (spans, Some(first));
        }
        if range.places().contains(&Range::place_of_block(block as u64)) {
            let adjoining = spans.pop_if(|span| span.end() + 1 == first);
            spans.push(adjoining.map_or(first.max(*ids.start()), |span| *span.start())..=last);
        }
    }
    (spans, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_id_is_in_one_part() {
        for ids in [-700..=400_000, i64::MAX - 3000..=i64::MAX, i64::MIN..=i64::MIN + 3000] {
            let mut found = Vec::new();
            for index in 0..3 {
                let mut next = Some(*ids.start());
                while let Some(from) = next {
                    let (some, beyond) = spans(Range::ALL.part(index, 3), from..=*ids.end());
                    found.extend(some.into_iter().flatten().filter(|id| id <= ids.end()));
                    next = beyond;
                }
            }
            found.sort_unstable();
            assert!(found.into_iter().eq(ids));
        }
    }
}
