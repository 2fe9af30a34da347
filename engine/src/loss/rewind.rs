//! `offsets reset --to storage`: where the group must go back to. Blocks.

use std::collections::BTreeMap;

use replay_common::Error;
use replay_kafka::{Commit, Commits, Group, Offsets, Partition, Spans, StartAt};

use super::bisection::{Bisection, MESSAGES_PER_STEP};
use super::check::CheckRun;
use super::findings::unreadable;
use super::{Findings, LossCheck};
use crate::journal::kafka::Subscription;

impl LossCheck {
    /// An offset for each partition that has lost objects, or may have: `margin` before where that begins.
    pub fn before_the_loss(&self, group: &Group, topics: &Subscription, margin: i64) -> Result<Offsets, Error> {
        let mut commits = group.commits(&topics.partitions)?.whole()?;
        commits.retain(|_, commit| commit.offset > 0);
        let check_run = self.check_run(group, topics, &commits)?;
        let findings = check_run.findings()?;
        findings.check_all_were_read()?;
        let stretches = |partition: &Partition, end: i64| {
            // A log that ends before its commit is read again from its start anyway.
            let log = check_run.positions.get(partition).filter(|log| !log.is_beyond)?;
            let coverage = &commits.get(partition)?.coverage;
            let began = if self.start_at == StartAt::Latest { coverage.inherited } else { 0 };
            Some(coverage.read_parts(log.start.max(began)..end))
        };
        let lost = findings.losses.iter().filter_map(|(partition, loss)| {
            Some((partition.clone(), Bisection::new(stretches(partition, loss.offset + 1)?)?))
        });
        let mut offsets = bisect(&check_run, lost.collect(), margin)?;

        // Where workers wrote on after the loss, it is a gap that samples may miss. It lies after the last good check.
        if workers_wrote_on(&findings, &commits) {
            for (partition, Commit { offset, coverage, .. }) in &commits {
                let parts = stretches(partition, *offset).unwrap_or_default();
                if let Some(part) = parts.iter().find(|part| part.end > coverage.checked) {
                    let since_the_check = coverage.checked.saturating_sub(margin).max(part.start);
                    let offset = offsets.entry(partition.clone()).or_insert(since_the_check);
                    *offset = since_the_check.min(*offset);
                }
            }
        }
        Ok(offsets)
    }
}

/// All partitions take each step together.
fn bisect(check_run: &CheckRun, mut searches: BTreeMap<Partition, Bisection>, margin: i64) -> Result<Offsets, Error> {
    loop {
        let spans: Spans = searches.iter_mut().filter_map(|(it, search)| Some((it.clone(), search.next()?))).collect();
        if spans.is_empty() {
            return Ok(searches.into_iter().map(|(it, search)| (it, search.before_the_loss(margin))).collect());
        }
        // No tombstones are looked for: withdrawn objects are as rare as failures, which the bisection allows for.
        let answers = check_run.ask(&spans, MESSAGES_PER_STEP, 0)?;
        for (partition, search) in &mut searches {
            if let Some(asked) = spans.get(partition) {
                search.learn(asked, answers.get(partition).ok_or_else(|| unreadable(partition))?);
            }
        }
    }
}

/// Whether a worker has run since the loss. Only a worker writes a loss into a commit's note.
fn workers_wrote_on(findings: &Findings, commits: &Commits) -> bool {
    findings.losses.keys().filter_map(|partition| commits.get(partition)).any(|commit| !commit.coverage.lost.is_empty())
}
