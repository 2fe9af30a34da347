//! Proves that a link's copies hold their sources' records. It reads both in full, a partition at a time.

mod record;
mod walk;

use std::ops::Range;
use std::slice::from_ref;

use record::Fetched;
use replay_common::Error;
use replay_kafka::{Described, Scan, Scanner, TopicSettings};
use serde::Serialize;
use walk::{Allowances, Ending, Share};
pub use walk::{Counts, Difference};

use crate::cluster::Sides;
use crate::copies::PartitionPair;
use crate::inspection::{Inspection, Inspector, Problem};
use crate::progress::DIVERGED;
use crate::topics::{TopicPair, has_policy};

/// About what a remembered key takes, with the room that its table keeps free and needs to grow.
const BYTES_PER_KEY: usize = 256;

#[derive(Serialize)]
pub struct Comparison {
    /// The source's.
    pub topic: String,
    pub partition: i32,
    pub copy: String,
    #[serde(flatten)]
    pub counts: Counts,
    /// The offsets that the link has yet to copy.
    pub lag: u64,
    /// The first. The counts end there.
    pub difference: Option<Difference>,
}

struct Comparer<'a> {
    inspector: &'a Inspector,
    inspection: &'a Inspection,
    source: Scanner,
    copy: Scanner,
}

/// Gives `each` the outcome of every partition. Returns what could not be compared. Blocks.
pub fn compare(inspector: &Inspector, mut each: impl FnMut(Comparison)) -> Result<Vec<Problem>, Error> {
    let (inspection, Sides { source, target }) = (inspector.inspect(false)?, &inspector.sides);
    let [source, copy] = [source, target].map(|side| Scanner::for_whole_logs(&side.properties, &side.group));
    let comparer = Comparer { inspector, inspection: &inspection, source, copy };
    let mut problems = inspection.lasting_problems();
    for topic in inspection.plan.pairs().chain(inspection.plan.finished()) {
        let ready = topic.ready_partition_pairs().count();
        if ready < topic.source_partitions {
            let what = format!("topic {} has no whole copy yet", topic.source);
            problems.push(Problem::new(what, "Run the link, and `mirror wait`."));
        }
        for pair in topic.ready_partition_pairs() {
            match inspector.with_retries(|| comparer.partition(topic, &pair)) {
                Ok(comparison) => each(comparison),
                Err(error) => problems.push(error.context(format!("{} is not compared", pair.source)).into()),
            }
        }
    }
    Ok(problems)
}

impl Comparer<'_> {
    fn partition(&self, topic: &TopicPair, pair: &PartitionPair) -> Result<Comparison, Error> {
        let Sides { source, target } = &self.inspector.sides;
        if let Some(reason) = self.inspection.unavailable.0.get(&pair.source) {
            return Err(Error::setup(reason.to_string(), "Try again once it is back."));
        }
        // The link's offset, then the copy, then the source: so each covers the one before.
        let mut copied =
            self.inspection.positions.get(&pair.source).and_then(|it| it.committed).filter(|it| *it != DIVERGED);
        let mut copy = target.settled_extents(from_ref(&pair.target))?.remove(0);
        let mut log = source.extents(from_ref(&pair.source))?.remove(0);
        if let Some(cut_over) = topic.claim.as_ref().and_then(|claim| claim.cut_over.as_ref()) {
            let end = |ends: &[i64]| ends.get(pair.source.index as usize).copied().unwrap_or(0);
            (copied, copy.end) = (Some(end(&cut_over.source_ends)), copy.end.min(end(&cut_over.ends)));
        }
        let since = pair.since.max(self.inspection.notes.get(&pair.source).map_or(0, |note| note.since));
        let is_compacted = |it: &Option<Described>| it.as_ref().is_some_and(|it| has_policy(it, "compact"));
        let allowed = Allowances {
            copied: copied.unwrap_or(0),
            source_start: log.start,
            expired_before: expired_before(topic).filter(|_| copy.start > since),
            source_is_compacted: is_compacted(&topic.original),
            copy_is_compacted: is_compacted(&topic.copy),
            is_merged: pair.is_merged,
        };
        (log.start, copy.start) = (log.start.max(pair.from), copy.start.max(since));
        let (counts, difference) = self.walk(pair, &log, &copy, &allowed, Share { remainder: 0, modulus: 1 })?;
        let lag = u64::try_from(log.end - allowed.copied.max(log.start)).unwrap_or(0);
        let (topic, partition, copy) = (pair.source.topic.clone(), pair.source.index, pair.target.topic.clone());
        Ok(Comparison { topic, partition, copy, counts, lag, difference })
    }

    /// If the share's keys do not fit in memory, the logs are read again for each half of them.
    fn walk(
        &self,
        pair: &PartitionPair,
        log: &Range<i64>,
        copy: &Range<i64>,
        allowed: &Allowances,
        share: Share,
    ) -> Result<(Counts, Option<Difference>), Error> {
        let Inspector { sides, link, memory_limit, .. } = self.inspector;
        let (source_id, echoes_of) = (sides.source.id()?, link.merge.then_some(sides.target.id()?));
        let most_keys = (memory_limit / 2 / BYTES_PER_KEY).max(2);
        let outcome = self.source.read(&pair.source, log.clone(), |originals| {
            self.copy.read(&pair.target, copy.clone(), |copies| {
                let (source, copy) = (|| next(originals, source_id, echoes_of), || next(copies, source_id, None));
                walk::walk(source, copy, allowed, share, most_keys)
            })
        })?;
        match outcome {
            Some((counts, Ending::Different(difference))) => return Ok((counts, Some(difference))),
            Some((counts, Ending::Open(mut open))) => {
                if open.needs_the_copy_again() {
                    let end = sides.target.extents(from_ref(&pair.target))?.remove(0).end;
                    self.copy.read(&pair.target, copy.start..end, |copies| {
                        while let Some(record) = next(copies, source_id, None)? {
                            open.see_again(&record, copy.end);
                        }
                        Ok(())
                    })?;
                }
                return Ok((counts, open.first_difference()));
            }
            None => {}
        }
        let half = |remainder| self.walk(pair, log, copy, allowed, Share { remainder, modulus: share.modulus * 2 });
        let ((counts, first), (_, second)) = (half(share.remainder)?, half(share.remainder + share.modulus)?);
        Ok((counts, first.into_iter().chain(second).min_by_key(|it| it.source_offset)))
    }
}

fn next<'a>(scan: &Scan<'a>, source_id: &'a str, echoes_of: Option<&'a str>) -> Result<Option<Fetched<'a>>, Error> {
    Ok(scan.next()?.map(|message| Fetched { message, source_id, echoes_of }))
}

/// Retention excuses a loss if it is the source's, or was set on the copy itself. The target's default does not.
fn expired_before(topic: &TopicPair) -> Option<i64> {
    let limit = |(topic, settings): (&Described, &TopicSettings)| {
        let number =
            |name| settings.get(name)?.parse::<i64>().ok().filter(|it| *it >= 0 && has_policy(topic, "delete"));
        let by_age = number("retention.ms").map(|age| chrono::Utc::now().timestamp_millis().saturating_sub(age));
        number("retention.bytes").map(|_| i64::MAX).or(by_age)
    };
    let (original, copy) = (topic.original.as_ref(), topic.copy.as_ref());
    original.map(|it| (it, &it.effective)).into_iter().chain(copy.map(|it| (it, &it.settings))).filter_map(limit).max()
}
