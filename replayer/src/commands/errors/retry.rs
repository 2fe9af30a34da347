//! `errors retry`: the records as a journal. Deleting a record takes the place of committing its offset.

use std::collections::{BTreeMap, HashMap};
use std::io::{Write, stdout};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use replay_backends::{Access, Error, Storage};
use replay_model::ObjectType;
use serde_json::json;
use tokio::sync::mpsc::Sender;
use tokio::time::Instant;

use super::filter::Filter;
use super::records;
use crate::cli::Common;
use crate::commands::job::{Job, until_stopped};
use crate::commands::replay::judge;
use crate::config::Config;
use crate::engine::{Batch, Halt, Handler};
use crate::exit::Usage;
use crate::failures::Redis;
use crate::journal::{Event, Feed, Item, Lease, Log, Message, Start};
use crate::lock;
use crate::pipeline::Judge;
use crate::telemetry::{Tally, Vocabulary, text};

pub(super) async fn run(
    common: &Common,
    config: &Config,
    redis: Arc<Redis>,
    filter: Filter,
    json: bool,
) -> anyhow::Result<()> {
    let (storage, journal, replayer) = (config.storage()?, config.journal(&[])?, config.replayer()?);
    let forgetful = "this `storage` keeps nothing, so the records would be lost: retry with a real one";
    anyhow::ensure!(storage.is_durable(), Usage(forgetful.into()));
    let judge = judge(common, &journal, &replayer)?;
    let job = Job::start(Vocabulary::REPLAY, &journal, &replayer, replayer.concurrency(&storage)).await?;
    let tally = job.tally.clone();
    let outcome = until_stopped("the records that are left can be retried again", async {
        let storage = job.storage(&storage, Access::Write).await?;
        let retrier = Arc::new(Retrier { judge, storage, redis, tally: tally.clone(), keys: Mutex::default() });
        for types in rounds(&filter.only_types) {
            let (mut filter, (sender, feed), reader) = (filter.clone(), Feed::new(), retrier.clone());
            filter.only_types = types;
            tokio::spawn(async move {
                let end = reader.send_records(&filter, &sender).await;
                sender.send(Event::Ended(end)).await.ok();
            });
            job.write(feed, retrier.clone()).await?;
        }
        Ok(())
    })
    .await;
    drop(job);
    outcome.and(print_summary(&tally, json))
}

/// Statuses come last, as one without a type takes that of its stored visit.
fn rounds(wanted: &[ObjectType]) -> impl Iterator<Item = Vec<ObjectType>> + use<> {
    let wanted = ObjectType::or_all(wanted);
    let (statuses, others): (Vec<ObjectType>, _) = wanted.iter().partition(|it| **it == ObjectType::OriginVisitStatus);
    [others, statuses].into_iter().filter(|types| !types.is_empty())
}

struct Retrier {
    judge: Judge,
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
                        lock(&self.keys).insert(offset, record.key.text);
                        let (lease, value) = (lease.clone(), Some(value));
                        items.push(Item::Message(Message { lease, offset, object_type, value }));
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
        let (mut judged, started) = (self.judge.batch(batch)?, Instant::now());
        judged.store(&*self.storage).await?;
        let mut keys: Vec<_> = batch.messages.iter().map(|message| lock(&self.keys).remove(&message.offset)).collect();
        for (index, failure) in &judged.failures {
            self.leave(&keys[*index].take().unwrap_or_default(), batch.object_type, failure);
        }
        let stored: Vec<String> = keys.into_iter().flatten().collect();
        // By Redis's count, as a scan may give a key twice.
        let deleted = self.redis.delete(&stored).await?;
        self.tally.row(batch.object_type.name()).wrote(deleted as usize, 0, started.elapsed());
        Ok(())
    }
}

fn print_summary(tally: &Tally, json: bool) -> anyhow::Result<()> {
    let rows = tally.rows();
    let (stored, left) = rows.values().fold((0, 0), |(stored, left), row| (stored + row.done, left + row.failed));
    if json {
        let types: BTreeMap<_, _> =
            rows.iter().map(|(name, row)| (name, json!({"stored": row.done, "left": row.failed}))).collect();
        return Ok(writeln!(stdout(), "{}", json!({"stored": stored, "left": left, "types": types}))?);
    }
    let mut table = text::table(&["object type", "stored", "left"]);
    table.add_rows(rows.into_iter().map(|(name, row)| [name, text::count(row.done), text::count(row.failed)]));
    let table = text::paragraph(&table);
    Ok(writeln!(stdout(), "{table}{} stored and deleted, {} left.", records(stored), text::count(left))?)
}
