//! `replay mirror --dry-run`.

use std::collections::BTreeMap;

use replay_common::text::{plural, terminal_safe};
use replay_mirror::{AccessPlan, Link, Outcome};

use crate::cli::output::say;
use crate::config::ReplayerConfig;
use crate::jobs::mirror::{Preview, preview};

/// Blocks.
pub(super) fn run(links: Vec<Link>, replayer: &ReplayerConfig, may_rename: bool) -> anyhow::Result<()> {
    let mut problems = 0;
    for link in links {
        let Preview { link, topics, groups, access, warnings } = preview(link, replayer, may_rename)?;
        let rules = access.as_ref().map_or_else(|problem| vec![format!("PROBLEM: {problem}")], rules);
        let warnings = warnings.iter().map(|warning| format!("warning: {warning}"));
        let lines = listing("topic", &topics).chain(listing("group", &groups)).chain(rules).chain(warnings);
        say(&format!(
            "link {link}\n{}",
            lines.map(|line| format!("  {}\n", terminal_safe(&line))).collect::<String>()
        ))?;
        let outcomes = topics.values().chain(groups.values());
        problems += outcomes.filter(|outcome| matches!(outcome, Outcome::Problem { .. })).count() as u64;
        problems += u64::from(access.is_err());
    }
    anyhow::ensure!(problems == 0, "found {}", plural(problems, "problem"));
    Ok(())
}

fn listing(kind: &str, outcomes: &BTreeMap<String, Outcome>) -> impl Iterator<Item = String> {
    outcomes.iter().map(move |(name, outcome)| match outcome {
        Outcome::Mirrored(renamed) => format!("{kind} {name} -> {renamed}"),
        Outcome::Skipped(why) => format!("{kind} {name} is skipped: {why}"),
        Outcome::Problem { what, remedy } => format!("{kind} {name} is a PROBLEM: {what}. {remedy}"),
    })
}

fn rules(AccessPlan { present, missing, held_back }: &AccessPlan) -> Vec<String> {
    let kinds = [(present, "is there"), (missing, "is added"), (held_back, "waits for `finish`")];
    kinds.into_iter().flat_map(|(acls, fate)| acls.iter().map(move |acl| format!("rule {fate}: {acl}"))).collect()
}
