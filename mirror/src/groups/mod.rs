//! The thread that keeps the commits of the source's groups translated on the target, for this worker's partitions.
//! It brings the access rules along too, as only it knows the groups.

mod bisect;
mod commits;
mod locate;
mod receipt;
mod survey;
mod translate;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use commits::GroupCommits;
pub(crate) use locate::end_of_copied;
pub use receipt::GroupState;
use replay_common::{Error, ErrorKind};
use replay_kafka::{Acl, Offsets};
pub(crate) use survey::survey;
pub use survey::{GroupStatus, Groups};

use crate::Skip;
use crate::access::{self, AccessPlan};
use crate::copies::PartitionPair;
use crate::gauges::{GROUP_STATE, Labels};
use crate::running_link::{LISTING_INTERVAL, RunningLink};

/// The brokers forget the commits of a group without members, after a week by default, unless they are made again.
const RENEWAL: Duration = Duration::from_secs(3600);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

/// What one look at the groups found.
#[derive(Default)]
struct Round {
    problems: BTreeSet<String>,
    states: Vec<Labels>,
    /// The source's name and the target's, of each group that has commits.
    names: Vec<(String, String)>,
    /// The commits of each stopped group that the copy had not reached.
    awaited: Vec<Offsets>,
    outage: Option<Error>,
}

pub(super) fn run(running: &RunningLink) -> Result<(), Error> {
    let (mut backoff, mut problems, mut access_problems) = (running.backoff(), BTreeSet::new(), BTreeSet::new());
    let mut renewed: Option<Instant> = None;
    while !running.is_stopped() {
        let (reloads, owned) = (running.reloads(), running.owned.lock().clone());
        let mut awaited = Vec::new();
        if owned.is_empty() {
            renewed = None;
            running.gauges.raise_only(GROUP_STATE, []);
        } else {
            let renew = renewed.is_none_or(|at| at.elapsed() > RENEWAL);
            let earlier_rules = running.link().acls.then(|| access::acls(&running.sides.source));
            let round = round(running, &owned, renew).and_then(|round| {
                running.report_new_problems("group", &mut problems, round.problems);
                running.gauges.raise_only(GROUP_STATE, round.states);
                let found = add_access_rules(running, &owned, &round.names, earlier_rules)?;
                running.report_new_problems("acl", &mut access_problems, found);
                round.outage.map_or(Ok(round.awaited), Err)
            });
            let Some(found) = running.unless_outage(&mut backoff, round)? else { continue };
            (awaited, renewed) = (found, if renew { Some(Instant::now()) } else { renewed });
        }
        let ended = Instant::now();
        let is_reached = |commits: &Offsets| {
            let positions = running.positions.lock();
            commits.iter().all(|(partition, commit)| positions.get(partition).is_some_and(|it| it.copied() >= *commit))
        };
        running.sleep(LISTING_INTERVAL, || {
            running.reloads() != reloads
                || !Arc::ptr_eq(&owned, &running.owned.lock())
                || (ended.elapsed() >= SHORTEST_PAUSE && awaited.iter().any(is_reached))
        });
    }
    Ok(())
}

fn round(running: &RunningLink, owned: &[PartitionPair], renew: bool) -> Result<Round, Error> {
    let (sides, naming, mut round) = (&running.sides, running.link().groups, Round::default());
    let pairs: Vec<&PartitionPair> = owned.iter().filter(|pair| !pair.is_merged).collect();
    if pairs.is_empty() {
        return Ok(round);
    }
    let (listing, mut selected) = (sides.source.cluster.groups()?, Vec::new());
    if !listing.is_whole {
        round.outage = Some(sides.source.located(crate::outage("a broker does not list its groups")));
    }
    for name in listing.groups.keys() {
        match naming.on_target(name) {
            Ok(renamed) => selected.push((name.clone(), renamed)),
            Err(illegal @ Skip::Illegal { .. }) => {
                round.problems.insert(format!("group {name} is not translated: {illegal}"));
            }
            Err(_) => {}
        }
    }
    let outcomes = commits::for_each(&selected, |(name, renamed)| {
        if running.is_stopped() {
            return Ok(None);
        }
        let Some(mut commits) = GroupCommits::read(sides, &pairs, name, renamed)? else { return Ok(None) };
        let positions = running.positions.lock().clone();
        translate::translate(sides, name, &mut commits, &positions, renew)?;
        let status = GroupStatus::of(&commits, survey::has_members(&sides.source, &listing, name), None);
        let is_inexact = commits.entries.iter().any(|it| it.receipt.as_ref().is_some_and(|it| !it.is_exact));
        commits.no_receipts.map_or(Ok(Some((status, is_inexact))), Err)
    });
    for ((name, renamed), outcome) in selected.into_iter().zip(outcomes) {
        match outcome {
            Ok(None) => {}
            Ok(Some((status, is_inexact))) => {
                let state = if status.has_members_on_source { "active" } else { status.state.name() };
                round.states.push(vec![("group", name.clone()), ("state", state.to_owned())]);
                round.awaited.extend((is_inexact && !status.has_members_on_source).then_some(status.commits));
                round.names.push((name, renamed));
            }
            Err(error) if error.kind() == ErrorKind::Outage => {
                round.outage = Some(error.context(format!("group {name}")))
            }
            Err(error) => {
                let remedy = error.remedy().unwrap_or_default();
                round.problems.insert(format!("group {name} is not translated in full: {error}. {remedy}"));
            }
        }
    }
    Ok(round)
}

/// Returns the problem, if there is one. `earlier` are the source's rules from before the round, if rules are copied.
fn add_access_rules(
    running: &RunningLink,
    owned: &[PartitionPair],
    groups: &[(String, String)],
    earlier: Option<Result<BTreeSet<Acl>, Error>>,
) -> Result<BTreeSet<String>, Error> {
    let Some(earlier) = earlier else { return Ok(BTreeSet::new()) };
    let plan = earlier.and_then(|earlier| AccessPlan::take(&running.sides, owned, groups, Some(&earlier)));
    match plan.and_then(|plan| access::add(&running.sides, &plan.missing)) {
        Ok(()) => Ok(BTreeSet::new()),
        Err(error) if error.kind() == ErrorKind::Outage => Err(error),
        Err(error) => Ok([format!("{error}. {}", error.remedy().unwrap_or_default())].into()),
    }
}
