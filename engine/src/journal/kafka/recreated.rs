//! Notices a topic that was recreated and outgrew our position between two fetches. librdkafka reads on in it, and says
//! nothing. So one message of each topic that has moved is fetched again, and must still be the same. Blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use replay_common::Error;
use replay_kafka::{Fingerprint, read_excerpts};

use super::assigned::Assigned;
use super::shared::Shared;

pub(super) fn look(shared: &Shared) -> Result<(), Error> {
    let assigned = shared.assigned();
    let mut by_topic: BTreeMap<&str, (&Arc<Assigned>, Fingerprint, Fingerprint)> = BTreeMap::new();
    for source in &assigned {
        if let Some((earlier, latest)) = source.moved_since_last_look() {
            by_topic.entry(&source.partition.topic).or_insert((source, earlier, latest));
        }
    }
    let partitions = Vec::from_iter(by_topic.values().map(|(source, ..)| source.partition.clone()));
    let starts = shared.cluster.available_starts(&partitions)?.found;
    let spans = by_topic.values().filter_map(|(source, earlier, _)| {
        Some((source.partition.clone(), earlier.offset.max(*starts.get(&source.partition)?)..earlier.offset + 1))
    });
    let excerpts = read_excerpts(&shared.config.properties, &shared.config.group_id, spans.collect(), 1, |_| true)?;

    for (topic, (source, earlier, latest)) in by_topic {
        match excerpts.get(&source.partition).map(|records| records.first()) {
            None => {}
            Some(Some(record)) if record.fingerprint() != earlier => {
                assigned.iter().filter(|it| it.partition.topic == topic).for_each(|it| it.was_replaced(record.offset));
            }
            // If it is not there at all, it was compacted away or has aged out.
            Some(_) => source.looked_up_to(latest),
        }
    }
    Ok(())
}
