//! Finds a source's offset in its copy. Stamps rise strictly, so no table is needed. Pure.

use std::ops::Range;

/// A committed record of the copy.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub offset: i64,
    /// `None` if it did not come from this source, which counts as later than any commit.
    pub stamp: Option<i64>,
}

/// The first offset of `log` whose stamp is `commit` or more, else its end. `first_in` finds a range's first record.
pub(super) fn translate<E>(
    commit: i64,
    log: Range<i64>,
    mut first_in: impl FnMut(Range<i64>) -> Result<Option<Sample>, E>,
) -> Result<i64, E> {
    let Range { start: mut low, end: mut high } = log;
    let (mut answer, mut guess) = (high, None);
    while low < high {
        // The two logs mostly run in step, so a guess from the last sample tends to hit. Halving follows each guess.
        let guessed = guess.take().map(|guess: i64| guess.clamp(low, high - 1));
        let at = guessed.unwrap_or(low + (high - low) / 2);
        let sample = first_in(at..high)?;
        match sample {
            Some(Sample { offset, stamp: Some(stamp) }) if stamp == commit => return Ok(offset),
            Some(Sample { offset, stamp: Some(stamp) }) if stamp < commit => low = offset + 1,
            Some(Sample { offset, .. }) => (answer, high) = (offset, at),
            None => high = at,
        }
        if guessed.is_none() {
            guess = sample.and_then(|sample| sample.offset.checked_add(commit.checked_sub(sample.stamp?)?));
        }
    }
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_reading_the_whole_log() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..300 {
            let start = random.i64(0..5);
            let (mut offset, mut stamp, copied) = (start, random.i64(0..5), random.usize(0..60));
            let mut log = Vec::new();
            for index in 0..copied + random.usize(0..3) {
                // Markers and aborted records leave gaps on both sides, and local records may follow the copied ones.
                let mut gap = || if random.u8(..) < 50 { random.i64(1..30) } else { 0 };
                (offset, stamp) = (offset + gap(), stamp + gap());
                log.push(Sample { offset, stamp: (index < copied).then_some(stamp) });
                (offset, stamp) = (offset + 1, stamp + 1);
            }
            let end = offset + random.i64(0..3);
            for commit in 0..stamp + 2 {
                let mut probes = 0;
                let found = translate(commit, start..end, |range| {
                    probes += 1;
                    Ok::<_, ()>(log.iter().copied().find(|sample| range.contains(&sample.offset)))
                });
                let expected = log.iter().find(|sample| sample.stamp.is_none_or(|stamp| stamp >= commit));
                assert_eq!(found, Ok(expected.map_or(end, |sample| sample.offset)));
                assert!(probes <= 20, "{probes} probes");
            }
        }
    }
}
