//! `show --at`: one message of the journal.

use std::str::FromStr;

use replay_common::Usage;
use replay_engine::failures::Failure;
use replay_engine::journal::JournalSource;
use replay_engine::journal::kafka::{TopicSelector, consumer_properties};
use replay_kafka::{Cluster, Partition, Record, read_excerpts};
use replay_model::ObjectType;
use replay_storage::Entry;

use crate::jobs::journal_group::group_of;
use crate::jobs::{JobContext, blocking};

#[derive(Clone)]
pub(crate) struct Place {
    pub partition: Partition,
    pub offset: i64,
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [topic, index, offset] = Vec::from_iter(text.trim().split(':'))[..] else { return Err(EXPECTED) };
        let (index, offset) = index.parse().ok().zip(offset.parse().ok()).ok_or(EXPECTED)?;
        Ok(Self { partition: Partition { topic: topic.to_owned(), index }, offset })
    }
}

const EXPECTED: &str = "expected TOPIC:PARTITION:OFFSET, such as swh.journal.objects.revision:12:3456";

pub(crate) struct Found {
    pub record: Record,
    /// `None` if the topic is not one of the config's journal.
    pub object_type: Option<ObjectType>,
    /// What a replay makes of it before any layer. `None` for a tombstone, or without a type.
    pub verdict: Option<Result<Entry, Failure>>,
}

pub(crate) async fn at(context: &JobContext, Place { partition, offset }: Place) -> anyhow::Result<Found> {
    let config = context.source.load()?;
    let (journal, replayer) = (config.journal(&[])?, config.replayer()?);
    let JournalSource::Kafka(kafka) = &journal.source else {
        return Err(Usage("--at needs a `journal_client` with `cls: kafka`".into()).into());
    };
    let object_type = TopicSelector::new(&journal, kafka, &replayer.copies).type_of(&partition.topic);
    let (group, properties) = (group_of(kafka, &replayer)?, consumer_properties(kafka, replayer.memory_limit, None));
    let record = blocking(move || {
        let is_listed = group
            .ask(Cluster::topics)?
            .get(&partition.topic)
            .is_some_and(|it| it.is_empty() || it.contains(&partition));
        anyhow::ensure!(is_listed, "the brokers list no {partition}");
        let positions = group.positions(std::slice::from_ref(&partition))?;
        let (start, end) = positions.get(&partition).map_or((0, 0), |it| (it.start, it.end));
        anyhow::ensure!(
            offset >= start,
            "{partition} now starts at offset {start}: retention has deleted the earlier ones"
        );
        anyhow::ensure!(offset < end, "{partition} ends before offset {end}");
        let spans = [(partition.clone(), offset..offset + 1)].into();
        let records = read_excerpts(&properties, &group.name, spans, 1, |_| true)?.remove(&partition);
        let mut records = records.ok_or_else(|| anyhow::anyhow!("{partition} did not send that message: try again"))?;
        records
            .pop()
            .ok_or_else(|| anyhow::anyhow!("offset {offset} was compacted away, or is the marker of a transaction"))
    })
    .await?;
    let decoder = context.decoder(&journal, &replayer)?;
    let verdict =
        object_type.zip(record.value.as_ref()).map(|(object_type, value)| decoder.message(object_type, value));
    Ok(Found { record, object_type, verdict })
}
