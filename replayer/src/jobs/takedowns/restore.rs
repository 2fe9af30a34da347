//! `takedowns restore`: undoes a removal from its file. It may be run again.
//!
//! The objects go straight to the backend that they were taken from. No layer may refuse them, and no id is checked.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use replay_common::text::plural;
use replay_common::{Error, Usage};
use replay_model::ObjectType;
use replay_storage::{Access, Entry, Reader, Retrying, Storage};
use serde::Serialize;

use super::files;
use super::setup::Setup;
use crate::jobs::JobContext;
use crate::jobs::runner::until_stopped;
use crate::redis_client::Redis;
use crate::takedowns::save_file::{Item, SaveReader};
use crate::takedowns::{Decision, Fact, Gate, Guard, State, Subject};

#[derive(Default, Serialize)]
pub(crate) struct Outcome {
    /// How many names are no longer removed.
    pub names: u64,
    /// How many objects of each type are stored again.
    pub types: BTreeMap<&'static str, u64>,
    pub failure_records: u64,
    pub files: u64,
    /// What the file holds, and this config has no place for.
    pub objects_left: u64,
    pub files_left: u64,
    /// How many of the names had messages held back, which the file may lack.
    pub held_back: u64,
}

pub(crate) async fn run(context: &JobContext, path: &Path) -> anyhow::Result<Outcome> {
    let setup = Setup::read(context)?;
    until_stopped("the same command restores the rest", restore(&setup, path)).await
}

async fn restore(setup: &Setup, path: &Path) -> anyhow::Result<Outcome> {
    let Setup { config, replayer, register, outages } = setup;
    let ((names, records), redis) = (contents_of(path)?, replayer.error_reporter.clone().map(Redis::new));
    let nowhere = "the file holds failure records, and the config has no `replayer.error_reporter` to put them back in";
    anyhow::ensure!(records == 0 || redis.is_some(), Usage(nowhere.into()));
    let gate = Gate::open(&register.config, replayer.deadlines.call, outages).await?;
    let storage = if config.is_for_files() { None } else { Some(open_storage(setup, &gate).await?) };
    let storages = setup.storages().await?;
    if let Some(stores) = &storages.files {
        stores.wait_for_all(Access::Write).await?;
    }

    let histories = register.histories(&names).await?;
    let removed = histories.iter().filter(|history| history.state() == State::Removed);
    setup.decide(Decision::Restored, removed.map(|history| (history, None))).await?;
    let held_back = histories.iter().filter(|history| history.facts.contains(&Fact::HeldBack)).count() as u64;
    let mut outcome = Outcome { names: names.len() as u64, failure_records: records, held_back, ..Outcome::default() };

    let mut failed = 0;
    // A skipped content can name only an origin that is stored.
    for wants_origins in [true, false] {
        let mut file = SaveReader::open(path)?;
        while let Some(items) = file.next()? {
            let mut batches = BTreeMap::<ObjectType, Vec<Entry>>::new();
            for item in items {
                match (item, storages.reader(), &redis) {
                    (Item::Object(object), ..) if object.as_origin().is_some() == wants_origins => {
                        batches.entry(object.object_type()).or_default().push(object.into());
                    }
                    (Item::Changed(object), Some(reader), _) if !wants_origins => {
                        failed += put_back(reader, object.into()).await?
                    }
                    (Item::Record(key, value), _, Some(redis)) if !wants_origins => {
                        outages.retry("Redis", || redis.put_unless_taken(&key, &value)).await?;
                    }
                    (Item::File(id, bytes), ..) if !wants_origins => match &storages.files {
                        Some(stores) => {
                            files::put_back(setup, stores, &id, &bytes).await.map(|()| outcome.files += 1)?
                        }
                        None => outcome.files_left += 1,
                    },
                    _ => {}
                }
            }
            for (object_type, batch) in batches {
                let Some(storage) = &storage else {
                    outcome.objects_left += batch.len() as u64;
                    continue;
                };
                let absent = add(storage, &batch).await?;
                *outcome.types.entry(object_type.name()).or_default() += batch.len() as u64 - absent;
                failed += absent;
            }
        }
    }
    let remedy = "The lines above say why. Keep the file, and run the command again once that is mended.";
    anyhow::ensure!(failed == 0, Error::setup(format!("{} could not be restored", plural(failed, "object")), remedy));
    Ok(outcome)
}

async fn open_storage(Setup { config, replayer, outages, .. }: &Setup, gate: &Arc<Gate>) -> anyhow::Result<Retrying> {
    let pipeline = config.storage()?;
    anyhow::ensure!(pipeline.is_durable(), Usage("this `storage` keeps nothing: restore into a real one".into()));
    let guarded = Guard::around(pipeline.open_backend()?, Some(gate), pipeline.open_reader()?);
    let storage = Retrying::new(guarded, replayer.deadlines, outages.clone()).without_evidence();
    Ok(storage.check(Access::Write).await.and(Ok(storage))?)
}

/// Reads all of it, so that a damaged file changes nothing. Gives its names, and the number of its failure records.
fn contents_of(path: &Path) -> Result<(Vec<Subject>, u64), Error> {
    let (mut file, mut names, mut records) = (SaveReader::open(path)?, Vec::new(), 0);
    while let Some(items) = file.next()? {
        for item in items {
            match item {
                Item::Name(swhid) => names.push(Subject::Object(swhid)),
                Item::Record(..) => records += 1,
                Item::Object(_) | Item::Changed(_) | Item::File(..) => {}
            }
        }
    }
    Ok((names, records))
}

/// Gives the number of those that are not stored afterwards.
async fn add(storage: &dyn Storage, batch: &[Entry]) -> Result<u64, Error> {
    let (refusals, missing) = (storage.add(batch).await?, storage.missing(batch).await?);
    for index in &missing {
        let cause = refusals.iter().find(|refusal| refusal.index == *index).map(|refusal| refusal.causes.join(": "));
        let cause = cause.unwrap_or("it was written, and is not there: do all clocks agree?".into());
        tracing::error!("a {} was not restored: {cause}", batch[*index].object_type());
    }
    Ok(missing.len() as u64)
}

/// The same for an object that lost a field. One that has been removed since stays so.
async fn put_back(reader: &dyn Reader, object: Entry) -> Result<u64, Error> {
    let batch = [object];
    if reader.get(&batch).await?.iter().all(Option::is_none) {
        return Ok(0);
    }
    let refusals = reader.replace(&batch).await?;
    for refusal in &refusals {
        tracing::error!("a {} did not get its field back: {}", batch[0].object_type(), refusal.causes.join(": "));
    }
    Ok(refusals.len() as u64)
}
