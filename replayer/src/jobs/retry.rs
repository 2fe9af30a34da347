//! `errors retry`: the records as a journal. Deleting a record takes the place of committing its offset.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use replay_common::{Error, Tally, Usage, Vocabulary};
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::failures::Kind;
use replay_engine::handler::Decoder;
use replay_engine::journal::{Event, Feed, Item, Lease, Log, Message, Start};
use replay_model::ObjectType;
use replay_storage::{Access, Storage};
use tokio::sync::mpsc::Sender;
use tokio::time::Instant;

use crate::config::Config;
use crate::failures::{Filter, Subjects};
use crate::jobs::runner::{Runner, until_stopped};
use crate::jobs::{JobContext, contents};
use crate::redis_client::Redis;

const STOPPED: &str = "the records that are left can be retried again";

/// Returns the counts, and how the run ended.
pub(crate) async fn run(
    context: &JobContext,
    config: &Config,
    redis: Arc<Redis>,
    filter: Filter,
) -> anyhow::Result<(Arc<Tally>, anyhow::Result<()>)> {
    if config.is_for_files() {
        let tally = Tally::new(Vocabulary::REPLAY);
        let outcome = until_stopped(STOPPED, contents::retry::run(config, &redis, filter, &tally)).await;
        return Ok((tally, outcome));
    }
    let (storage, journal, replayer) = (config.storage()?, config.journal(&[])?, config.replayer()?);
    let forgetful = "this `storage` keeps nothing, so the records would be lost: retry with a real one";
    anyhow::ensure!(storage.is_durable(), Usage(forgetful.into()));
    let decoder = context.decoder(&journal, &replayer)?;
    let runner = Runner::start(Vocabulary::REPLAY, &journal, &replayer, replayer.concurrency(&storage)).await?;
    let tally = runner.tally.clone();
    let outcome = until_stopped(STOPPED, async {
        let storage = runner.storage(&storage, Access::Write, replayer.gate(&tally.outages).await?.as_ref()).await?;
        let retrier = Arc::new(Retrier { decoder, storage, redis, tally: tally.clone(), keys: Mutex::default() });
        for types in rounds(&filter.only_types) {
            let (mut filter, (sender, feed), reader) = (filter.clone(), Feed::new(), retrier.clone());
            (filter.only_types, filter.subjects) = (types, Subjects::Objects);
            tokio::spawn(async move {
                let end = reader.send_records(&filter, &sender).await;
                sender.send(Event::Ended(end)).await.ok();
            });
            runner.write(feed, retrier.clone()).await?;
        }
        if config.has_files() && config.has("objstorage") {
            contents::retry::run(config, &retrier.redis, filter, &tally).await?;
        }
        Ok(())
    })
    .await;
    Ok((tally, outcome))
}

/// Statuses come last, as one without a type takes that of its stored visit.
fn rounds(wanted: &[ObjectType]) -> impl Iterator<Item = Vec<ObjectType>> + use<> {
    let wanted = ObjectType::or_all(wanted);
    let (statuses, others): (Vec<ObjectType>, _) = wanted.iter().partition(|it| **it == ObjectType::OriginVisitStatus);
    [others, statuses].into_iter().filter(|types| !types.is_empty())
}

struct Retrier {
    decoder: Decoder,
    storage: Arc<dyn Storage>,
    redis: Arc<Redis>,
    tally: Arc<Tally>,
    /// The key of each message under way, by its offset.
    keys: Mutex<HashMap<i64, String>>,
}

impl Retrier {
    async fn send_records(&self, filter: &Filter, sender: &Sender<Event>) -> Result<(), Error> {
        let (lease, mut selection, mut offset) = (Lease::new(Log::Records), filter.select(&self.redis), 0);
        let mut event = Event::Assigned(vec![Start { lease: lease.clone(), offset, commit: false }]);
        while sender.send(event).await.is_ok()
            && let Some(records) = selection.next().await?
        {
            let mut items = Vec::new();
            for record in records {
                let object_type = record.key.object_type;
                match record.message() {
                    Ok(value) => {
                        offset += 1;
                        self.keys.lock().insert(offset, record.key.text);
                        let (lease, value) = (lease.clone(), Some(value));
                        items.push(Item::Message(Message::new(lease, offset, object_type, value)));
                    }
                    Err(problem) => self.leave(&record.key.text, object_type, &problem),
                }
            }
            event = Event::Items(items);
        }
        Ok(())
    }

    fn leave(&self, key: &str, object_type: ObjectType, why: &dyn std::fmt::Display) {
        tracing::warn!("{key} stays: {why}");
        self.tally.row(object_type.name()).failed("retry");
    }
}

#[async_trait]
impl Handler for Retrier {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let (mut decoded, started) = (self.decoder.batch(batch)?, Instant::now());
        decoded.store(&*self.storage).await?;
        let mut keys: Vec<_> = batch.messages.iter().map(|message| self.keys.lock().remove(&message.offset)).collect();
        let mut removed = Vec::new();
        for (index, failure) in &decoded.failures {
            let key = keys[*index].take().unwrap_or_default();
            if failure.kind == Kind::Removed { removed.push(key) } else { self.leave(&key, batch.object_type, failure) }
        }
        // Such a record holds the bytes of what a person has removed.
        self.tally.row(batch.object_type.name()).held_back(self.redis.delete(&removed).await? as usize);
        let stored: Vec<String> = keys.into_iter().flatten().collect();
        // By Redis's count, as a scan may give a key twice.
        let deleted = self.redis.delete(&stored).await?;
        self.tally.row(batch.object_type.name()).wrote(deleted as usize, 0, started.elapsed());
        Ok(())
    }
}
