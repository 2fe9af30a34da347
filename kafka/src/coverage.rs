//! The part of a commit's note that says which of the messages before the commit are in the storage. Pure.
//!
//! Without it, a storage that has lost objects cannot be told from a group that never stored them. Its words are such
//! as `at=90 since=5 inherited=3 skipped=10-20 failed=48,89 checked=50 lost=60`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// How many offsets before a commit the storage is asked about.
const WINDOW: i64 = 8;
/// Past this many, the oldest two are merged.
const MOST_SKIPS: usize = 4;
/// Past this many, the first and the latest are kept. One may be mended and another not, as with a wrong database.
const MOST_LOSSES: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// Before this offset, it is not known which messages failed.
    since: i64,
    /// Another program committed the messages before this offset, and may have skipped them.
    pub inherited: i64,
    /// Passed over on purpose. Ascending.
    skipped: Vec<Range<i64>>,
    /// Only those in the windows before `checked` and before the commit.
    failed: BTreeSet<i64>,
    /// The committed offset at the last check that found no loss.
    pub checked: i64,
    /// Messages whose objects were found to be absent.
    pub lost: BTreeSet<i64>,
}

/// What became of a message before the commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expectation {
    Stored,
    StoredOrFailed,
    /// Another program committed it, and may have stored it, failed on it or skipped it.
    Unknown,
    NotStored,
}

fn window_before(offset: i64) -> Range<i64> {
    offset.saturating_sub(WINDOW).max(0)..offset
}

impl Coverage {
    /// From the `fields` of a note on `commit`. Without any, it is another program's commit.
    pub(super) fn parse(fields: &BTreeMap<&str, &str>, commit: i64) -> Self {
        let offset = |text: &str| text.parse().ok().filter(|offset| (0..i64::MAX).contains(offset));
        let field = |name| offset(fields.get(name)?);
        let list = |name| fields.get(name).into_iter().flat_map(|list| list.split(','));
        if fields.is_empty() {
            return Self { since: commit, inherited: commit, checked: commit, ..Self::default() };
        }
        let mut coverage = Self {
            since: field("since").unwrap_or(0),
            inherited: field("inherited").unwrap_or(0),
            skipped: Vec::new(),
            failed: list("failed").filter_map(offset).collect(),
            checked: field("checked").unwrap_or(0),
            lost: list("lost").filter_map(offset).take(MOST_LOSSES).collect(),
        };
        let skips = list("skipped").filter_map(|skip| skip.split_once('-'));
        skips.filter_map(|(start, end)| Some(offset(start)?..offset(end)?)).for_each(|skip| coverage.skip(skip));
        coverage
    }

    pub(super) fn words(&self, commit: i64) -> String {
        let unless_0 = |number: i64| if number == 0 { String::new() } else { number.to_string() };
        let list = |offsets: &BTreeSet<i64>| Vec::from_iter(offsets.iter().map(i64::to_string)).join(",");
        let skipped: Vec<_> = self.skipped.iter().map(|skip| format!("{}-{}", skip.start, skip.end)).collect();
        let fields = [
            ("at", commit.to_string()),
            ("since", unless_0(self.since)),
            ("inherited", unless_0(self.inherited)),
            ("skipped", skipped.join(",")),
            ("failed", list(&self.failed)),
            ("checked", unless_0(self.checked)),
            ("lost", list(&self.lost)),
        ];
        let words = fields.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name}={value}"));
        Vec::from_iter(words).join(" ")
    }

    /// What a commit of `offset` says. No later call may ask for a lower one.
    pub fn for_commit(&mut self, offset: i64) -> Self {
        let (checked, kept_from) = (window_before(self.checked), window_before(offset).start);
        self.failed.retain(|failed| *failed >= kept_from || checked.contains(failed));
        let failed = self.failed.range(..offset).copied().collect();
        Self { failed, skipped: self.skipped.clone(), lost: self.lost.clone(), ..*self }
    }

    /// The offsets to ask the storage about, ascending. They may overlap.
    pub fn windows(&self, commit: i64) -> Vec<Range<i64>> {
        let windows = self.lost.iter().map(|lost| *lost..lost + 1).chain([self.checked, commit].map(window_before));
        let mut windows: Vec<_> = windows.filter(|it| !it.is_empty() && it.end <= commit).collect();
        windows.sort_by_key(|window| window.start);
        windows.dedup();
        windows
    }

    pub fn expectation(&self, offset: i64) -> Expectation {
        let is_left_out = self.failed.contains(&offset) || self.skipped.iter().any(|skip| skip.contains(&offset));
        match (offset >= self.since, offset < self.inherited) {
            _ if is_left_out => Expectation::NotStored,
            (true, _) => Expectation::Stored,
            (false, false) => Expectation::StoredOrFailed,
            (false, true) => Expectation::Unknown,
        }
    }

    /// The stretches of `offsets` that were not skipped, ascending.
    pub fn read_parts(&self, offsets: Range<i64>) -> Vec<Range<i64>> {
        let starts = [offsets.start].into_iter().chain(self.skipped.iter().map(|skip| offsets.start.max(skip.end)));
        let ends = self.skipped.iter().map(|skip| offsets.end.min(skip.start)).chain([offsets.end]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|part| !part.is_empty()).collect()
    }

    pub fn fail(&mut self, offset: i64) {
        self.failed.insert(offset);
    }

    pub fn lose(&mut self, offset: i64) {
        self.lost.insert(offset);
        if self.lost.len() > MOST_LOSSES
            && let Some(older) = self.lost.iter().skip(1).copied().find(|lost| *lost != offset)
        {
            self.lost.remove(&older);
        }
    }

    /// After the commit was moved on purpose.
    pub fn moved(mut self, from: i64, to: i64) -> Self {
        if to >= from {
            self.skip(from..to);
        } else {
            self.skipped.retain(|skip| skip.start < to);
            self.skipped.iter_mut().for_each(|skip| skip.end = skip.end.min(to));
            self.lost.retain(|lost| *lost < to);
            (self.since, self.inherited, self.checked) = (to, self.inherited.min(to), self.checked.min(to));
        }
        self.for_commit(to)
    }

    /// After a person has said that whatever is absent before `commit` may stay so.
    pub fn accepted(mut self, commit: i64) -> Self {
        self.failed.extend(window_before(commit));
        (self.checked, self.lost) = (commit, BTreeSet::new());
        self.for_commit(commit)
    }

    /// Records a check that found no loss at `commit`. `then` is that commit's coverage.
    pub(crate) fn found_whole(&mut self, commit: i64, then: &Self) {
        // Unless another worker has since checked, or found a loss.
        if commit >= self.checked && then.lost == self.lost {
            self.failed.extend(then.failed.range(window_before(commit)));
            (self.checked, self.lost) = (commit, BTreeSet::new());
        }
    }

    fn skip(&mut self, offsets: Range<i64>) {
        self.skipped.extend(Some(offsets).filter(|it| !it.is_empty()));
        self.skipped.sort_by_key(|skip| skip.start);
        self.skipped.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        while self.skipped.len() > MOST_SKIPS {
            self.skipped[0].end = self.skipped.remove(1).end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Commit, LastCheck, Note, Partition};

    fn partition() -> Partition {
        Partition { topic: "t".into(), index: 0 }
    }

    fn whole_at(offset: i64, coverage: &Coverage) -> LastCheck {
        let commit = Commit { offset, note: Note::default(), coverage: coverage.clone().for_commit(offset) };
        LastCheck::Whole([(partition(), commit)].into())
    }

    #[test]
    fn the_first_version_is_read_and_written() {
        let text = "replay/1 missed=7 at=90 since=5 inherited=3 skipped=10-20 failed=48,89 checked=50 lost=60";
        let commit = Commit::read(90, text);
        assert_eq!(commit.metadata(), text);
        assert_eq!(commit.coverage.windows(90), [42..50, 60..61, 82..90]);
        let fates = [2, 4, 19, 20, 89].map(|offset| commit.coverage.expectation(offset));
        assert_eq!(
            fates,
            [
                Expectation::Unknown,
                Expectation::StoredOrFailed,
                Expectation::NotStored,
                Expectation::Stored,
                Expectation::NotStored
            ]
        );
    }

    #[test]
    fn any_other_metadata_is_another_programs() {
        for text in ["", "at=90", "replay/1", "replay/2 at=90", "replay/1 at=91 lost=3"] {
            let coverage = Commit::read(90, text).coverage;
            assert_eq!(
                (coverage.expectation(89), coverage.expectation(90)),
                (Expectation::Unknown, Expectation::Stored),
                "{text}"
            );
            assert_eq!(coverage.windows(90), vec![82..90; 1]);
        }
    }

    #[test]
    fn a_note_that_was_carried_to_another_offset_names_no_message() {
        let text = "replay/1 missed=2 last=349:5:6 at=350";
        assert_eq!([350, 400].map(|offset| Commit::read(offset, text).note.last.is_some()), [true, false]);
    }

    #[test]
    fn it_stays_small_however_much_fails_and_is_skipped() {
        let mut coverage = Coverage { checked: 1 << 40, ..Coverage::default() };
        for offset in (1 << 40) - 500..(1 << 40) + 500 {
            coverage.fail(offset);
            coverage.skip(offset * 2..offset * 2 + 1);
        }
        assert!(coverage.for_commit((1 << 40) + 100).words((1 << 40) + 100).len() < 450);
    }

    #[test]
    fn a_move_forward_is_a_skip_and_a_move_back_undoes_it() {
        let forward = Coverage { lost: [45].into(), checked: 40, ..Coverage::default().moved(0, 30) }.moved(50, 70);
        assert_eq!(forward.read_parts(0..100), [30..50, 70..100]);
        assert_eq!(forward.read_parts(35..60), vec![35..50; 1]);

        let back = forward.moved(70, 35);
        assert_eq!(back.read_parts(0..100), vec![30..100; 1]);
        assert_eq!((back.windows(35), back.expectation(34)), (vec![27..35; 1], Expectation::StoredOrFailed));
    }

    #[test]
    fn a_loss_stays_noted_until_a_check_has_seen_it_mended() {
        let mut coverage = Coverage::default();
        let before_the_loss = whole_at(10, &coverage);
        for lost in [20, 30, 31, 32, 33, 25] {
            LastCheck::Lost([(partition(), lost)].into()).apply(&partition(), &mut coverage);
        }
        before_the_loss.apply(&partition(), &mut coverage);
        assert_eq!((coverage.checked, &coverage.lost), (0, &[20, 25, 32, 33].into()));
        whole_at(40, &coverage).apply(&partition(), &mut coverage);
        assert_eq!((coverage.checked, coverage.lost), (40, BTreeSet::new()));
    }

    #[test]
    fn the_failures_before_a_checked_commit_are_kept() {
        let mut coverage = Coverage::default();
        coverage.fail(9);
        let check = whole_at(10, &coverage);
        assert_eq!(coverage.for_commit(100).expectation(9), Expectation::Stored);
        check.apply(&partition(), &mut coverage);
        assert_eq!(coverage.for_commit(200).expectation(9), Expectation::NotStored);
    }
}
