//! Counts, deletes and looks through the failure records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use replay_common::{Error, Usage};
use replay_engine::failures::{Failure, Kind};
use replay_engine::handler::{Decoder, KnownMismatches};
use replay_model::{ObjectType, Sha1, Swhid};

use crate::config::Config;
use crate::failures::{Filter, Selection, Subjects};
use crate::redis_client::Redis;

pub(crate) fn open_redis(config: &Config) -> anyhow::Result<Arc<Redis>> {
    let no_redis = || Usage("the config has no `replayer.error_reporter`, which names the Redis of the records".into());
    Ok(Arc::new(Redis::new(config.replayer()?.error_reporter.ok_or_else(no_redis)?)))
}

/// The records that a config is about.
pub(crate) fn subjects_of(config: &Config) -> Subjects {
    match (config.is_for_files(), config.has_files()) {
        (true, _) => Subjects::Files,
        (_, true) => Subjects::Both,
        _ => Subjects::Objects,
    }
}

/// By object type and kind of failure.
pub(crate) type Groups = BTreeMap<(&'static str, String), Group>;

#[derive(Default)]
pub(crate) struct Group {
    pub count: u64,
    pub first: Option<DateTime<Utc>>,
    pub last: Option<DateTime<Utc>>,
}

pub(crate) async fn summarise(mut selection: Selection<'_>) -> Result<Groups, Error> {
    let mut groups = Groups::new();
    while let Some(records) = selection.next().await? {
        for record in records {
            let group = groups.entry((record.key.type_name(), record.explanation().kind)).or_default();
            group.count += 1;
            group.first = group.first.into_iter().chain(record.key.time).min();
            group.last = group.last.max(record.key.time);
        }
    }
    Ok(groups)
}

/// Returns how many records matched, and how many were deleted.
pub(crate) async fn purge(redis: &Redis, filter: &Filter, deletes: bool) -> Result<(u64, u64), Error> {
    let (mut selection, mut matched, mut deleted) = (filter.select(redis), 0, 0);
    while let Some(records) = selection.next().await? {
        matched += records.len() as u64;
        if deletes {
            deleted += redis.delete(&records.into_iter().map(|record| record.key.text).collect::<Vec<_>>()).await?;
        }
    }
    Ok((matched, deleted))
}

/// The stated and the computed id of each object whose id is wrong.
///
/// Each id is computed again, whatever the record says. An anonymised object needs no entry.
pub(crate) async fn wrong_ids(mut selection: Selection<'_>) -> Result<BTreeSet<(Swhid, Sha1)>, Error> {
    let decoder = Decoder { check_ids: true, privileged: false, known_mismatches: KnownMismatches::default() };
    let (mut pairs, mut nameless) = (BTreeSet::new(), BTreeSet::<ObjectType>::new());
    while let Some(records) = selection.next().await? {
        for record in records {
            let verdict = record.message().map(|message| decoder.message(record.key.object_type, &message));
            let Ok(Err(Failure { kind: Kind::WrongId, object: Some(object), .. })) = verdict else { continue };
            match object.swhid().zip(object.computed_id().ok().flatten()) {
                Some(pair) => pairs.insert(pair),
                None => nameless.insert(object.object_type()),
            };
        }
    }
    for object_type in nameless {
        tracing::warn!("some {object_type} objects with a wrong id have no SWHID, so -X cannot list them");
    }
    Ok(pairs)
}
