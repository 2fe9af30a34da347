//! The thread that keeps the commits of the source's groups translated on the target, for this worker's partitions.

mod bisect;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bisect::Sample;
use rdkafka::Message;
use replay_common::{Error, ErrorKind};
use replay_kafka::{Group, Offsets, Partition};

use crate::cluster::Side;
use crate::copies::PartitionPair;
use crate::running_link::{LISTING_INTERVAL, RunningLink};
use crate::{Skip, stamp};

/// The brokers forget the commits of a group without members, after a week by default, unless they are made again.
const RENEWAL: Duration = Duration::from_secs(3600);

/// What was last brought to the target for one group, by the target's partition.
type Translations = BTreeMap<Partition, Translated>;

#[derive(Clone, Copy)]
struct Translated {
    commit: i64,
    /// The target's end offset, if the commit translated to that. It is translated again once the target has grown.
    at_end: Option<i64>,
}

pub(super) fn run(running: &RunningLink) -> Result<(), Error> {
    let (mut backoff, mut problems) = (running.backoff(), BTreeSet::new());
    let mut translator =
        Translator { running, partition_pairs: Arc::default(), translations_by_group: BTreeMap::new() };
    let mut renewed = Instant::now();
    while !running.is_stopped() {
        let (reloads, owned) = (running.reloads(), running.owned.lock().clone());
        if !Arc::ptr_eq(&owned, &translator.partition_pairs) || renewed.elapsed() > RENEWAL {
            renewed = Instant::now();
            translator = Translator { running, partition_pairs: owned.clone(), translations_by_group: BTreeMap::new() };
        }
        let Some(found) = running.unless_outage(&mut backoff, translator.round())? else { continue };
        if !owned.is_empty() {
            running.report_new_problems("group", &mut problems, found);
        }
        running.sleep(LISTING_INTERVAL, || running.reloads() != reloads || !Arc::ptr_eq(&owned, &running.owned.lock()));
    }
    Ok(())
}

struct Translator<'a> {
    running: &'a RunningLink,
    partition_pairs: Arc<[PartitionPair]>,
    /// By the source's name of the group.
    translations_by_group: BTreeMap<String, Translations>,
}

impl Translator<'_> {
    /// Returns the problems that concern single groups.
    fn round(&mut self) -> Result<BTreeSet<String>, Error> {
        let (running, mut problems, mut last_outage) = (self.running, BTreeSet::new(), None);
        let partition_pairs: Vec<&PartitionPair> = self.partition_pairs.iter().filter(|pair| !pair.is_merged).collect();
        if partition_pairs.is_empty() {
            return Ok(problems);
        }
        let (naming, groups) = (running.link().groups, running.sides.source.groups()?);
        self.translations_by_group.retain(|group, _| groups.binary_search(group).is_ok());
        for group in groups.iter().take_while(|_| !running.is_stopped()) {
            let problem = match naming.on_target(group) {
                Ok(renamed) => {
                    match translate_group(
                        running,
                        &partition_pairs,
                        group,
                        &renamed,
                        self.translations_by_group.entry(group.clone()).or_default(),
                    ) {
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

fn translate_group(
    running: &RunningLink,
    partition_pairs: &[&PartitionPair],
    group: &str,
    renamed: &str,
    translations: &mut Translations,
) -> Result<(), Error> {
    let (source, target) = (&running.sides.source, &running.sides.target);
    let sources: Vec<Partition> = partition_pairs.iter().map(|pair| pair.source.clone()).collect();
    let commits = source.as_group(group)?.ask(|cluster| cluster.committed(&sources))?;
    let read: Vec<(&PartitionPair, i64)> =
        partition_pairs.iter().filter_map(|it| Some((*it, *commits.get(&it.source)?))).collect();
    let partitions: Vec<Partition> = read.iter().map(|(pair, _)| pair.target.clone()).collect();

    let (mut offsets, mut translated) = (Offsets::new(), Translations::new());
    for ((pair, commit), Range { start, end }) in read.into_iter().zip(target.extents(&partitions)?) {
        let (partition, log) = (&pair.target, start.max(pair.since).min(end)..end);
        if translations.get(partition).is_some_and(|it| it.commit == commit && it.at_end.is_none_or(|then| then == end))
        {
            continue;
        }
        let offset = bisect::translate(commit, log, |range| first_in(target, partition, range, source.id()?))?;
        offsets.insert(partition.clone(), offset);
        translated.insert(partition.clone(), Translated { commit, at_end: (offset == end).then_some(end) });
    }
    if !offsets.is_empty() && advance_commits(&target.as_group(renamed)?, offsets)? {
        translations.extend(translated);
    }
    Ok(())
}

fn first_in(target: &Side, partition: &Partition, range: Range<i64>, source_id: &str) -> Result<Option<Sample>, Error> {
    let mut first = None;
    target.scanner.scan(partition, range, |record| {
        first = Some(Sample { offset: record.offset(), stamp: stamp::offset_on(record, source_id) });
        ControlFlow::Break(())
    })?;
    Ok(first)
}

/// Commits the offsets that are not below the group's own. Returns false if it has members, which the brokers protect.
fn advance_commits(group: &Group, mut offsets: Offsets) -> Result<bool, Error> {
    let partitions: Vec<Partition> = offsets.keys().cloned().collect();
    let current = group.ask(|cluster| cluster.committed(&partitions))?;
    offsets.retain(|partition, offset| current.get(partition).is_none_or(|current| current <= offset));
    Ok(offsets.is_empty() || group.commit_if_stopped(&offsets)?)
}
