//! `errors retry` for the records of files.

use futures::future::try_join_all;
use replay_common::{Error, Tally};
use replay_contents::{Copier, File, Outcome, Permit, Targets};
use replay_engine::failures::{FileRecord, Stored};
use replay_storage::Access;
use tokio::time::Instant;

use super::setup::{REQUESTS, Sections};
use super::tries::{Done, until_verdict};
use crate::config::Config;
use crate::failures::{Filter, Subjects};
use crate::redis_client::Redis;
use crate::takedowns::FileGuard;

/// Deletes the record of each file that is now in the destination, or that a takedown has removed.
pub(in crate::jobs) async fn run(config: &Config, redis: &Redis, filter: Filter, tally: &Tally) -> anyhow::Result<()> {
    let replayer = config.replayer()?;
    let copier = Sections::read(config)?.open_for_command(&replayer, &replayer.limits(REQUESTS, &tally.outages))?;
    tokio::try_join!(copier.source.wait_for_any(), copier.destination.wait_for_all(Access::Write))?;
    let (guard, filter) =
        (replayer.gate(&tally.outages).await?.map(FileGuard::new), Filter { subjects: Subjects::Files, ..filter });
    let (mut selection, row) = (filter.select(redis), tally.row("file"));
    while let Some(records) = selection.next().await? {
        let retry = async |stored: Stored| {
            let (started, key) = (Instant::now(), stored.key.text.clone());
            let Some(record) = stored.of_file() else {
                tracing::warn!("{key} stays: its message does not say which file to copy");
                row.failed("retry");
                return Ok(());
            };
            match until_verdict(replayer.deadlines.poison_after, || attempt(&copier, guard.as_ref(), &record)).await? {
                Ok(Done::HeldBack) => row.held_back(redis.delete(&[key]).await? as usize),
                Ok(_) => row.wrote(redis.delete(&[key]).await? as usize, 0, started.elapsed()),
                Err(problem) => {
                    tracing::warn!("{key} stays: {problem}");
                    row.failed("retry");
                }
            }
            Ok::<_, Error>(())
        };
        try_join_all(records.into_iter().map(retry)).await?;
    }
    if let Some(guard) = &guard {
        guard.close().await;
    }
    Ok(())
}

/// What has the file's name may be another file with that hash, so it is read before the record is given up.
async fn attempt(copier: &Copier, guard: Option<&FileGuard>, record: &FileRecord) -> Result<Outcome, Error> {
    match copy(copier, guard, record).await? {
        Outcome::Present => copier.confirm_present(&record.id, record.length).await,
        outcome => Ok(outcome),
    }
}

async fn copy(copier: &Copier, guard: Option<&FileGuard>, record: &FileRecord) -> Result<Outcome, Error> {
    let (id, permit) = (record.id.clone(), guard.map(|guard| guard as &dyn Permit));
    if let Some(permit) = permit
        && permit.admit(&id).await?.is_none()
    {
        return Ok(Outcome::HeldBack);
    }
    // The records of `swh objstorage replay` have no length, so such a file is read twice.
    let length = match record.length {
        Some(length) => length,
        None => match (copier.is_present(&id).await?, copier.measure(&id)) {
            (Outcome::NotFound, measure) => match measure.await? {
                Ok(length) => length,
                Err(outcome) => return Ok(outcome),
            },
            (outcome, _) => return Ok(outcome),
        },
    };
    copier.copy(&File { id, length }, &Targets::Lacking, permit).await
}
