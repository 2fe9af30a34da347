//! Which offsets may be committed. Pure: batches finish in any order, and offsets have gaps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::journal::{Lease, LeaseId, Start};

#[derive(Default)]
pub(super) struct Ledger {
    accounts: BTreeMap<LeaseId, LeaseOffsets>,
}

struct LeaseOffsets {
    lease: Arc<Lease>,
    /// Taken in, and neither stored nor recorded. What is dropped unhandled stays here.
    unfinished: BTreeSet<i64>,
    /// No message before this is still to come.
    position: i64,
    committed: Option<i64>,
    end: Option<i64>,
}

impl LeaseOffsets {
    fn safe_offset(&self) -> i64 {
        self.unfinished.first().copied().unwrap_or(self.position)
    }
}

impl Ledger {
    pub(super) fn open(&mut self, Start { lease, offset, commit }: Start) {
        let (id, committed) = (lease.id, (!commit).then_some(offset));
        self.accounts
            .insert(id, LeaseOffsets { lease, unfinished: BTreeSet::new(), position: offset, committed, end: None });
    }

    /// Later calls for this lease are ignored.
    pub(super) fn close(&mut self, lease: LeaseId) {
        self.accounts.remove(&lease);
    }

    pub(super) fn holds(&self, lease: LeaseId) -> bool {
        self.accounts.contains_key(&lease)
    }

    /// Returns false for a message that is not ours to handle: its lease is closed, or it was taken in before.
    pub(super) fn take_in(&mut self, lease: LeaseId, offset: i64) -> bool {
        let Some(account) = self.accounts.get_mut(&lease).filter(|account| offset >= account.position) else {
            return false;
        };
        account.position = offset.saturating_add(1);
        account.unfinished.insert(offset)
    }

    pub(super) fn skip_to(&mut self, lease: LeaseId, position: i64) {
        if let Some(account) = self.accounts.get_mut(&lease) {
            account.position = account.position.max(position);
        }
    }

    pub(super) fn finish(&mut self, lease: LeaseId, offset: i64) {
        if let Some(account) = self.accounts.get_mut(&lease) {
            account.unfinished.remove(&offset);
        }
    }

    /// The offsets that have moved since the last call.
    pub(super) fn take_commits(&mut self) -> Vec<(Arc<Lease>, i64)> {
        let moved = |account: &mut LeaseOffsets| {
            let offset = account.safe_offset();
            (account.committed.replace(offset) != Some(offset)).then(|| (account.lease.clone(), offset))
        };
        self.accounts.values_mut().filter_map(moved).collect()
    }

    pub(super) fn set_end(&mut self, lease: LeaseId, end: i64) {
        if let Some(account) = self.accounts.get_mut(&lease) {
            account.end = Some(end);
        }
    }

    /// How many offsets each lease with a known end has left.
    pub(super) fn lags(&self) -> impl Iterator<Item = (&Lease, u64)> {
        self.accounts.values().filter_map(|account| {
            let unread = account.end?.saturating_sub(account.position).max(0).unsigned_abs();
            Some((&*account.lease, unread + account.unfinished.len() as u64))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Log;

    fn opened(offset: i64, commit: bool) -> (Ledger, LeaseId) {
        let (mut ledger, lease) = (Ledger::default(), Lease::new(Log::File(String::new())));
        ledger.open(Start { lease: lease.clone(), offset, commit });
        (ledger, lease.id)
    }

    fn commits(ledger: &mut Ledger) -> Vec<i64> {
        ledger.take_commits().into_iter().map(|(_, offset)| offset).collect()
    }

    #[test]
    fn the_commit_waits_at_the_lowest_unfinished_offset() {
        let (mut ledger, lease) = opened(10, false);
        assert!([10, 11, 15].into_iter().all(|offset| ledger.take_in(lease, offset)));
        ledger.skip_to(lease, 20);
        ledger.finish(lease, 15);
        assert_eq!(commits(&mut ledger), [0; 0]);
        ledger.finish(lease, 10);
        assert_eq!(commits(&mut ledger), [11]);
        ledger.finish(lease, 11);
        assert_eq!(commits(&mut ledger), [20]);
    }

    #[test]
    fn nothing_moves_a_commit_back_or_a_closed_lease_at_all() {
        let (mut ledger, lease) = opened(10, true);
        assert_eq!(commits(&mut ledger), [10]);
        assert!(!ledger.take_in(lease, 9));
        ledger.skip_to(lease, 3);
        assert!(ledger.take_in(lease, 10));
        assert_eq!(commits(&mut ledger), [0; 0]);
        ledger.close(lease);
        ledger.finish(lease, 10);
        assert!(!ledger.take_in(lease, 11));
        assert_eq!(commits(&mut ledger), [0; 0]);
    }
}
