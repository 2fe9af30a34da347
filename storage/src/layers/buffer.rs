//! `buffer`: removes duplicates from a batch, and cuts it into calls of a bounded size. It holds nothing back.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section};
use replay_model::{Object, ObjectType, Person};

use crate::{Entry, Layer, LayerFactory, Refusal, Storage};

const MIB: usize = 1 << 20;

/// The keys of `min_batch_size`: the type that each limits, what an object counts for, and the default.
const LIMITS: [(&str, ObjectType, Weigh, usize); 12] = [
    ("content_metadata", ObjectType::Content, |_| 1, 10_000),
    ("skipped_content", ObjectType::SkippedContent, |_| 1, 10_000),
    ("directory", ObjectType::Directory, |_| 1, 25_000),
    ("directory_entries", ObjectType::Directory, |it| it.as_directory().map_or(0, |it| it.entries.len()), 200_000),
    ("revision", ObjectType::Revision, |_| 1, 100_000),
    ("revision_parents", ObjectType::Revision, |it| it.as_revision().map_or(0, |it| it.parents.len()), 200_000),
    ("revision_bytes", ObjectType::Revision, text_bytes, 100 * MIB),
    ("release", ObjectType::Release, |_| 1, 100_000),
    ("release_bytes", ObjectType::Release, text_bytes, 100 * MIB),
    ("snapshot", ObjectType::Snapshot, |_| 1, 25_000),
    ("extid", ObjectType::ExtId, |_| 1, 10_000),
    ("raw_extrinsic_metadata", ObjectType::RawExtrinsicMetadata, |_| 1, 1000),
];

type Weigh = fn(&Object) -> usize;

/// What makes a revision or a release large.
fn text_bytes(object: &Object) -> usize {
    let (message, persons, headers) = match object {
        Object::Revision(it) => (&it.message, [&it.author, &it.committer], &it.extra_headers[..]),
        Object::Release(it) => (&it.message, [&it.author, &None::<Person>], &[][..]),
        _ => return 0,
    };
    let names = persons.into_iter().flatten().map(|person| &person.fullname);
    let headers = headers.iter().flat_map(|(key, value)| [key, value]);
    message.iter().chain(names).chain(headers).map(|text| text.len()).sum()
}

#[derive(Clone, Copy, Debug)]
struct Limit {
    name: &'static str,
    object_type: ObjectType,
    weigh: Weigh,
    most: usize,
    is_default: bool,
}

#[derive(Debug)]
pub(crate) struct Config {
    limits: Vec<Limit>,
}

impl LayerFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let mut sizes = keys.section("min_batch_size")?;
        // These are about contents that come with their data, as replayed ones do not.
        sizes.ignore(&["content", "content_bytes"]);
        let mut limits = Vec::new();
        for (name, object_type, weigh, default) in LIMITS {
            let most = sizes.optional(name)?.unwrap_or(default);
            limits.push(Limit { name, object_type, weigh, most, is_default: most == default });
        }
        sizes.only_warn_of_unknown_keys();
        sizes.finish()?;
        Ok(Self { limits })
    }

    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(Buffer { inner, limits: self.limits.clone() }))
    }

    fn suits_fill(&self) -> bool {
        true
    }

    fn describe(&self) -> String {
        let changed = self.limits.iter().filter(|limit| !limit.is_default);
        let changed: Vec<String> = changed.map(|limit| format!("{}={}", limit.name, limit.most)).collect();
        if changed.is_empty() { "default sizes".to_owned() } else { changed.join(" ") }
    }
}

struct Buffer {
    inner: Arc<dyn Storage>,
    limits: Vec<Limit>,
}

impl Buffer {
    async fn send_in_calls(
        &self,
        batch: &[Entry],
        mut indexes: &[usize],
        limits: &[&Limit],
    ) -> Result<Vec<Refusal>, Error> {
        let mut refusals = Vec::new();
        while !indexes.is_empty() {
            let len = limits.iter().fold(indexes.len(), |len, limit| {
                fitting(indexes[..len].iter().map(|&index| (limit.weigh)(&batch[index])), limit.most)
            });
            let (call, rest) = indexes.split_at(len);
            refusals.extend(self.pass_on(batch, call).await?);
            indexes = rest;
        }
        Ok(refusals)
    }
}

/// How many of the first objects stay within `most` together. One that is too heavy goes alone.
fn fitting(weights: impl Iterator<Item = usize>, most: usize) -> usize {
    let totals = weights.scan(0, |total, weight| {
        *total += weight;
        Some(*total)
    });
    totals.take_while(|&total| total <= most).count().max(1)
}

#[async_trait]
impl Layer for Buffer {
    fn inner(&self) -> &dyn Storage {
        &*self.inner
    }

    async fn intercept(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let object_type = batch.first().map(|entry| entry.object_type());
        let limits: Vec<&Limit> = self.limits.iter().filter(|limit| Some(limit.object_type) == object_type).collect();
        if limits.is_empty() {
            return self.inner.add(batch).await;
        }
        let keys: Vec<_> = batch.iter().map(|entry| entry.key()).collect();
        let last_places: HashMap<_, _> = keys.iter().zip(0..).collect();
        let (last, mut earlier): (Vec<usize>, Vec<usize>) =
            (0..batch.len()).partition(|&index| last_places[&keys[index]] == index);
        let mut refusals = self.send_in_calls(batch, &last, &limits).await?;
        // If the last object with a key was refused, the earlier ones with that key are sent after all.
        let refused_keys: HashSet<_> = refusals.iter().map(|refusal| &keys[refusal.index]).collect();
        earlier.retain(|&index| refused_keys.contains(&keys[index]));
        refusals.extend(self.send_in_calls(batch, &earlier, &limits).await?);
        Ok(refusals)
    }
}
