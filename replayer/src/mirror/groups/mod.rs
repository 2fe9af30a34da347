//! The thread that keeps the commits of the source's groups translated on the target, for this worker's partitions.

mod bisect;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Message;
use replay_backends::{Error, ErrorKind};

use super::cluster::Side;
use super::job::{Job, LISTING_INTERVAL};
use super::topics::Lane;
use super::{Skip, stamp};
use crate::kafka::{Group, Offsets, Partition};
use crate::lock;
use bisect::Sample;

/// The brokers forget the commits of a group without members, after a week by default, unless they are made again.
const RENEWAL: Duration = Duration::from_secs(3600);

/// What was last brought to the target for one group, by the target's partition.
type Memory = BTreeMap<Partition, Translated>;

#[derive(Clone, Copy)]
struct Translated {
    commit: i64,
    /// If the answer was the copy's end: that end. Such an answer is looked at again when the copy has grown.
    at_end: Option<i64>,
}

pub(super) fn run(job: &Job) -> Result<(), Error> {
    let (mut patience, mut problems) = (job.patience(), BTreeSet::new());
    let mut translator = Translator { job, lanes: Arc::default(), memories: BTreeMap::new() };
    let mut renewed = Instant::now();
    while !job.is_stopped() {
        let (reloads, owned) = (job.reloads(), lock(&job.owned).clone());
        if !Arc::ptr_eq(&owned, &translator.lanes) || renewed.elapsed() > RENEWAL {
            renewed = Instant::now();
            translator = Translator { job, lanes: owned.clone(), memories: BTreeMap::new() };
        }
        let Some(found) = job.bear(&mut patience, translator.round())? else { continue };
        if !owned.is_empty() {
            job.complain_of_new("group", &mut problems, found);
        }
        job.sleep(LISTING_INTERVAL, || job.reloads() != reloads || !Arc::ptr_eq(&owned, &lock(&job.owned)));
    }
    Ok(())
}

struct Translator<'a> {
    job: &'a Job,
    lanes: Arc<[Lane]>,
    /// By the source's name of the group.
    memories: BTreeMap<String, Memory>,
}

impl Translator<'_> {
    /// Returns the problems that concern single groups.
    fn round(&mut self) -> Result<BTreeSet<String>, Error> {
        let (job, mut problems, mut last_outage) = (self.job, BTreeSet::new(), None);
        let lanes: Vec<&Lane> = self.lanes.iter().filter(|lane| !lane.is_merged).collect();
        if lanes.is_empty() {
            return Ok(problems);
        }
        let (naming, groups) = (job.link().groups, job.sides.source.groups()?);
        self.memories.retain(|group, _| groups.binary_search(group).is_ok());
        for group in groups.iter().take_while(|_| !job.is_stopped()) {
            let problem = match naming.on_target(group) {
                Ok(renamed) => {
                    match carry_over(job, &lanes, group, &renamed, self.memories.entry(group.clone()).or_default()) {
                        Err(error) if error.kind() == ErrorKind::Outage => {
                            last_outage = Some(error.context(format!("group {group}")));
                            None
                        }
                        outcome => {
                            outcome.err().map(|error| format!("{error}. {}", error.remedy().unwrap_or_default()))
                        }
                    }
                }
                Err(illegal @ Skip::Illegal { .. }) => Some(illegal.to_string()),
                Err(_) => None,
            };
            problems.extend(problem.map(|problem| format!("group {group} is not mirrored: {problem}")));
        }
        last_outage.map_or(Ok(problems), Err)
    }
}

fn carry_over(job: &Job, lanes: &[&Lane], group: &str, renamed: &str, memory: &mut Memory) -> Result<(), Error> {
    let (source, target) = (&job.sides.source, &job.sides.target);
    let sources: Vec<Partition> = lanes.iter().map(|lane| lane.source.clone()).collect();
    let commits = source.as_group(group)?.ask(|cluster| cluster.committed(&sources))?;
    let read: Vec<(&Lane, i64)> = lanes.iter().filter_map(|it| Some((*it, *commits.get(&it.source)?))).collect();
    let partitions: Vec<Partition> = read.iter().map(|(lane, _)| lane.target.clone()).collect();

    let (mut offsets, mut translated) = (Offsets::new(), Memory::new());
    for ((lane, commit), Range { start, end }) in read.into_iter().zip(target.extents(&partitions)?) {
        let (partition, log) = (&lane.target, start.max(lane.since).min(end)..end);
        if memory.get(partition).is_some_and(|it| it.commit == commit && it.at_end.is_none_or(|then| then == end)) {
            continue;
        }
        let offset = bisect::translate(commit, log, |range| first_in(target, partition, range, source.id()?))?;
        offsets.insert(partition.clone(), offset);
        translated.insert(partition.clone(), Translated { commit, at_end: (offset == end).then_some(end) });
    }
    if !offsets.is_empty() && raise(&target.as_group(renamed)?, offsets)? {
        memory.extend(translated);
    }
    Ok(())
}

fn first_in(target: &Side, partition: &Partition, range: Range<i64>, source_id: &str) -> Result<Option<Sample>, Error> {
    let mut first = None;
    target.scan(partition, range, |record| {
        first = Some(Sample { offset: record.offset(), stamp: stamp::offset_on(record, source_id) });
        ControlFlow::Break(())
    })?;
    Ok(first)
}

/// Commits the offsets that are not below the group's own. Returns false if it has members, which the brokers protect.
fn raise(group: &Group, mut offsets: Offsets) -> Result<bool, Error> {
    let partitions: Vec<Partition> = offsets.keys().cloned().collect();
    let current = group.ask(|cluster| cluster.committed(&partitions))?;
    offsets.retain(|partition, offset| current.get(partition).is_none_or(|current| current <= offset));
    Ok(offsets.is_empty() || group.commit_if_stopped(&offsets)?)
}
