//! What `verify` finds: each missing object as it comes, then the counts.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use replay_common::text;
use replay_engine::failures::{Failure, Kind};
use replay_engine::journal::Message;
use replay_kafka::Unavailable;
use replay_model::{Key, Object, ObjectType};
use serde::Serialize;

use crate::jobs::verify::Arc;

/// An object may be in the journal several times. Up to this many are remembered, to be reported once.
const MOST_REMEMBERED: usize = 200_000;

pub(super) struct Finding<'a> {
    pub object: &'a Object,
    pub message: &'a Message,
    /// Why it could not be repaired.
    pub failure: Option<&'a Failure>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Counts {
    pub checked: u64,
    pub missing: u64,
    pub repaired: u64,
    pub withdrawn: u64,
    pub refused: u64,
}

pub(crate) struct Missing {
    pub object_type: ObjectType,
    pub id: String,
    pub place: String,
    pub repaired: bool,
    /// Why it could not be repaired.
    pub cause: Option<String>,
}

/// Takes the missing objects as they are found, as there may be more than fit in memory.
pub(crate) trait MissingList: Send + Sync {
    fn append(&self, objects: &[Missing]) -> std::io::Result<()>;
}

pub(crate) struct Outcome {
    pub total: Counts,
    pub types: BTreeMap<&'static str, Counts>,
    /// How many messages a replay would refuse, by kind.
    pub refusals: BTreeMap<String, u64>,
    /// How many offsets, among which objects were absent, left the log before they could be listed.
    pub expired: u64,
    pub offline: Unavailable,
    repairs: bool,
}

pub(super) struct Report {
    repairs: bool,
    list: Arc<dyn MissingList>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    types: BTreeMap<&'static str, Counts>,
    refusals: BTreeMap<String, u64>,
    reported: HashSet<(ObjectType, Key)>,
}

impl Report {
    pub(super) fn new(repairs: bool, list: Arc<dyn MissingList>) -> Self {
        Self { repairs, list, state: Mutex::default() }
    }

    pub(super) fn checked(&self, object_type: ObjectType, count: usize, refused: impl Iterator<Item = Kind>) {
        let State { types, refusals, .. } = &mut *self.state.lock();
        let counts = types.entry(object_type.name()).or_default();
        counts.checked += count as u64;
        for kind in refused {
            counts.refused += 1;
            *refusals.entry(kind.to_string()).or_default() += 1;
        }
    }

    pub(super) fn withdrawn(&self, object_type: ObjectType, count: usize) {
        self.state.lock().types.entry(object_type.name()).or_default().withdrawn += count as u64;
    }

    pub(super) fn missing<'a>(&self, findings: impl Iterator<Item = Finding<'a>>) -> anyhow::Result<()> {
        let (state, mut missing) = (&mut *self.state.lock(), Vec::new());
        for Finding { object, message, failure } in findings {
            let (object_type, repaired) = (object.object_type(), self.repairs && failure.is_none());
            let key = (object_type, object.key().detached());
            if state.reported.contains(&key) {
                continue;
            }
            if state.reported.len() < MOST_REMEMBERED {
                state.reported.insert(key);
            }
            let counts = state.types.entry(object_type.name()).or_default();
            counts.missing += 1;
            counts.repaired += u64::from(repaired);
            let cause = failure.map(Failure::to_string);
            missing.push(Missing { object_type, id: name(object), place: message.place(), repaired, cause });
        }
        if missing.is_empty() {
            return Ok(());
        }
        match self.list.append(&missing) {
            // A repair goes on if its list cannot be printed. Any other run fails, lest the storage seem complete.
            Err(_) if !self.repairs => anyhow::bail!("objects are missing, and their list can be written no further"),
            _ => Ok(()),
        }
    }

    pub(super) fn conclude(&self, expired: u64, offline: Unavailable) -> Outcome {
        let State { types, refusals, .. } = std::mem::take(&mut *self.state.lock());
        let total = types.values().fold(Counts::default(), |sum, row| Counts {
            checked: sum.checked + row.checked,
            missing: sum.missing + row.missing,
            repaired: sum.repaired + row.repaired,
            withdrawn: sum.withdrawn + row.withdrawn,
            refused: sum.refused + row.refused,
        });
        Outcome { total, types, refusals, expired, offline, repairs: self.repairs }
    }
}

impl Outcome {
    /// Fails if something stays missing, or may have been among the expired messages or in an offline partition.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let Self { total, expired, ref offline, .. } = *self;
        let advice = if self.repairs { "refused by the storage" } else { "run again with --repair" };
        let left = total.missing - total.repaired;
        anyhow::ensure!(left == 0, "{} missing: {advice}", text::plural(left, "object"));
        let expired_text = text::plural(expired, "message");
        anyhow::ensure!(
            expired == 0,
            "objects were absent, and {expired_text} left the log before they could be listed"
        );
        Ok(offline.check().map_err(|error| error.context("not verified"))?)
    }
}

/// Its SWHID, or else its type and what tells it from the others.
fn name(object: &Object) -> String {
    let details = match (object, object.swhid()) {
        (_, Some(swhid)) => return swhid.to_string(),
        (Object::OriginVisit(it), _) => {
            format!("{} {}", it.origin, it.number().map_or_else(String::new, ToString::to_string))
        }
        (Object::OriginVisitStatus(it), _) => format!("{} {} {}", it.origin, it.visit, it.date.to_rfc3339()),
        (Object::MetadataAuthority(it), _) => format!("{} {}", it.authority_type.name(), it.url),
        (Object::MetadataFetcher(it), _) => format!("{} {}", it.name, it.version),
        (Object::Content(it), _) => hex::encode(&it.sha1),
        (Object::SkippedContent(it), _) => {
            [&it.sha1, &it.sha256, &it.blake2s256].into_iter().flatten().next().map_or("-".into(), hex::encode)
        }
        _ => object.id().map(hex::encode).unwrap_or_default(),
    };
    format!("{} {details}", object.object_type())
}
