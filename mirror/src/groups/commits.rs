//! One group's commits on both clusters.

use std::collections::BTreeMap;

use replay_common::Error;
use replay_kafka::{Group, Partition, RawCommit};

use super::receipt::{self, Receipt};
use crate::cluster::Sides;
use crate::copies::PartitionPair;

/// Each group takes clients of its own, which spend most of their time waiting.
const AT_ONCE: usize = 8;
pub(super) const RIGHTS: &str = "Grant the rights that the manual lists for groups, or leave it out of `groups`.";

pub(super) struct GroupCommits<'a> {
    /// On the target.
    pub group: Group,
    pub receipts: Group,
    /// Never empty.
    pub entries: Vec<Entry<'a>>,
    /// Why the receipts cannot be read, as with the rights that the first release asked for.
    pub no_receipts: Option<Error>,
}

/// A partition for which the group has a commit on the source.
pub(super) struct Entry<'a> {
    pub pair: &'a PartitionPair,
    pub source: RawCommit,
    pub target: Option<RawCommit>,
    pub receipt: Option<Receipt>,
}

impl<'a> GroupCommits<'a> {
    /// `None` if it has no commit for these partitions on the source.
    pub(super) fn read(
        sides: &Sides,
        pairs: &[&'a PartitionPair],
        name: &str,
        renamed: &str,
    ) -> Result<Option<Self>, Error> {
        let mut on_source = commits_of(&sides.source.as_group(name)?, pairs.iter().map(|pair| &pair.source))?;
        let found: Vec<_> = pairs.iter().filter_map(|pair| Some((*pair, on_source.remove(&pair.source)?))).collect();
        if found.is_empty() {
            return Ok(None);
        }
        let targets = || found.iter().map(|(pair, _)| &pair.target);
        let group = sides.target.as_group(renamed)?;
        let receipts = sides.target.as_group(&receipt::group_for(sides.source.id()?, renamed))?;
        // In this order, a translation that lands meanwhile is not taken for the group's own commit and called done.
        let (mut stored, no_receipts) = match commits_of(&receipts, targets()) {
            Err(error) if error.kind() == replay_common::ErrorKind::Setup => {
                (BTreeMap::new(), Some(error.context(format!("the group {}", receipts.name))))
            }
            stored => (stored?, None),
        };
        let mut on_target = commits_of(&group, targets())?;
        let entry = |(pair, source): (&'a PartitionPair, RawCommit)| {
            let receipt =
                stored.remove(&pair.target).and_then(|it| Receipt::read(&it)).filter(|it| it.turn == pair.turn);
            Entry { pair, source, target: on_target.remove(&pair.target), receipt }
        };
        Ok(Some(Self { group, receipts, entries: found.into_iter().map(entry).collect(), no_receipts }))
    }
}

impl Entry<'_> {
    pub(super) fn state(&self, since: i64) -> receipt::GroupState {
        receipt::state(&self.source, since, self.target.as_ref().map(|it| it.offset), self.receipt.as_ref())
    }
}

pub(super) fn commits_of<'a>(
    group: &Group,
    partitions: impl Iterator<Item = &'a Partition>,
) -> Result<BTreeMap<Partition, RawCommit>, Error> {
    let partitions: Vec<Partition> = partitions.cloned().collect();
    group.ask(|cluster| cluster.raw_commits(&partitions)?.whole())
}

/// Calls `each` for a few groups at a time, and keeps their order.
pub(super) fn for_each<G: Sync, T: Send>(groups: &[G], each: impl Fn(&G) -> T + Sync) -> Vec<T> {
    let each = &each;
    std::thread::scope(|scope| {
        let shares = groups.chunks(groups.len().div_ceil(AT_ONCE).max(1));
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || Vec::from_iter(share.iter().map(each)))).collect();
        threads.into_iter().flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}
