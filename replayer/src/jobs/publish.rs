//! `replay publish`: a stream file, into the topics that the config reads.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Once};

use async_trait::async_trait;
use replay_backends::kafka::{Destination, Outgoing, Publisher};
use replay_common::{Error, Tally, Usage, Vocabulary};
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::journal::{JournalSource, KafkaConfig, Message, stream};
use replay_kafka::{Admin, Affixes, Cluster, TopicNames};
use replay_model::{DecodeError, Object, ObjectType};
use tokio::time::Instant;

use super::blocking;
use super::runner::{Runner, until_stopped};
use crate::jobs::JobContext;

const WORDS: Vocabulary = Vocabulary { done: "published", ..Vocabulary::REPLAY };

/// `partitions` is for the topics that it creates. Items that could not be published are counted as failed.
pub(crate) async fn run(
    context: &JobContext,
    path: &Path,
    create_topics: bool,
    partitions: Option<i32>,
) -> anyhow::Result<Arc<Tally>> {
    let config = context.source.load()?;
    let (journal, replayer) = (config.journal(&context.types)?, config.replayer()?);
    let JournalSource::Kafka(kafka) = &journal.source else {
        return Err(Usage("`publish` writes to Kafka, so it needs a `journal_client` with `cls: kafka`".into()).into());
    };
    let destination = destination(kafka, &replayer.copies, journal.privileged);
    let file = stream::open(path, &journal.object_types)?;
    // One batch at a time, so that two messages with one key keep their order.
    let runner = Runner::start(WORDS, &journal, &replayer, 1).await?;
    let tally = runner.tally.clone();
    until_stopped("only a part of the file is published", async {
        let types = ObjectType::or_all(&journal.object_types);
        let wanted: Vec<String> = types.iter().flat_map(|object_type| destination.topics(*object_type)).collect();
        let creates = create_topics || kafka.create_topics;
        let (cluster, outages) = (Cluster::new(&kafka.properties, &kafka.group_id)?, tally.outages.clone());
        let listed = blocking(move || {
            let partitions = partitions.unwrap_or(Admin::BROKERS_DEFAULT);
            if creates {
                cluster.retry(&outages, |it| it.create_topics(&wanted, partitions, Admin::BROKERS_DEFAULT))?;
            }
            Ok(cluster.retry(&outages, Cluster::topics)?)
        });
        let topics = listed.await?.into_keys().collect();
        tracing::info!("publishing to {destination}");
        let publisher = Publisher::new(destination.clone())?;
        runner
            .run(file, Arc::new(Sender { destination, publisher, topics, tally: tally.clone(), warned: Once::new() }))
            .await
    })
    .await?;
    Ok(tally)
}

/// Of several copies, the plain one or else the first: the others are some mirror's to write.
fn destination(kafka: &KafkaConfig, copies: &[Affixes], privileged: bool) -> Destination {
    let plain = Affixes::default();
    let copy = copies.first().filter(|_| !copies.contains(&plain)).unwrap_or(&plain);
    let mut properties = kafka.properties.clone();
    properties.set_default("client.id", "replay");
    // A request that is sent again must not overtake the next one.
    properties.set_default("enable.idempotence", true);
    let TopicNames { prefix, suffix } = copy.around(&kafka.prefix);
    Destination { properties, prefix, suffix, anonymize: privileged, flush_timeout: Destination::DEFAULT_FLUSH_TIMEOUT }
}

struct Sender {
    destination: Destination,
    publisher: Publisher,
    /// Those that exist. Writing to another might create it, with a name that is a mistake.
    topics: BTreeSet<String>,
    tally: Arc<Tally>,
    warned: Once,
}

impl Sender {
    fn outgoing(&self, message: &Message) -> Result<Vec<Outgoing>, DecodeError> {
        let value = message.value.clone().unwrap_or_default();
        match Object::decode(message.object_type, &value) {
            Ok(object) => {
                if self.destination.anonymize && object.is_anonymised() {
                    let warning = "the file has anonymised objects, which go to the ordinary topics only";
                    self.warned.call_once(|| tracing::warn!("{warning}"));
                }
                Ok(self.destination.messages_as_read(&object, &value))
            }
            Err(error @ DecodeError::Undecodable(_)) => Err(error),
            Err(_) => Ok(vec![self.destination.message_without_object(message.object_type, &value)]),
        }
    }
}

#[async_trait]
impl Handler for Sender {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let (row, started) = (self.tally.row(batch.object_type.name()), Instant::now());
        let fail = |message: &Message, why: String| {
            tracing::error!("the {} at {} was not published: {why}", batch.object_type, message.place());
            row.failed("publish");
        };
        let (mut sent, mut items) = (Vec::new(), Vec::new());
        for message in &batch.messages {
            match self.outgoing(message) {
                Ok(outgoing) => {
                    sent.push(message);
                    items.push(outgoing);
                }
                Err(error) => fail(message, error.to_string()),
            }
        }
        if let Some(lost) = items.iter().flatten().find(|outgoing| !self.topics.contains(&outgoing.topic)) {
            let remedy = "Add --create-topics, or correct `journal_client.prefix`.";
            return Err(Error::setup(format!("the brokers list no topic {}", lost.topic), remedy).into());
        }
        let refusals = self.tally.outages.retry("Kafka", || self.publisher.send_items(&items)).await?;
        row.wrote(items.len() - refusals.len(), 0, started.elapsed());
        refusals.into_iter().for_each(|refusal| fail(sent[refusal.index], refusal.causes.join(": ")));
        Ok(())
    }
}
