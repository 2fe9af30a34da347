//! What `verify` finds: each missing or damaged object as it comes, then the counts.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use replay_common::text;
use replay_engine::failures::{Failure, Kind};
use replay_engine::journal::Message;
use replay_kafka::Unavailable;
use replay_model::{Key, Object, ObjectType};
use serde::Serialize;

use super::deep::Difference;

/// An object may be in the journal several times. Up to this many are remembered, to be reported once.
const MOST_REMEMBERED: usize = 200_000;

pub(super) struct Finding<'a> {
    pub object: &'a Object,
    pub message: &'a Message,
    /// `None` if it is missing.
    pub difference: Option<&'a Difference>,
    /// Why it could not be repaired.
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Counts {
    pub checked: u64,
    pub missing: u64,
    /// Only `--deep` looks for these, and prints this.
    #[serde(skip)]
    pub damaged: u64,
    pub repaired: u64,
    pub withdrawn: u64,
    /// `None` if the storage cannot tell.
    pub withdrawn_but_stored: Option<u64>,
    pub refused: u64,
}

pub(crate) struct Listed {
    pub object_type: ObjectType,
    pub id: String,
    pub place: String,
    /// Those that differ, if it is damaged.
    pub fields: Option<Vec<String>>,
    /// Why its row makes no object.
    pub problem: Option<String>,
    pub repaired: bool,
    /// Why it could not be repaired.
    pub cause: Option<String>,
}

/// Takes the missing and damaged objects as they are found, as there may be more than fit in memory.
pub(crate) trait Listing: Send + Sync {
    fn append(&self, objects: &[Listed]) -> std::io::Result<()>;
}

pub(crate) struct Outcome {
    pub total: Counts,
    pub types: BTreeMap<&'static str, Counts>,
    /// How many messages a replay would refuse, by kind.
    pub refusals: BTreeMap<String, u64>,
    /// How many offsets, among which objects were absent, left the log before they could be listed.
    pub expired: u64,
    pub offline: Unavailable,
    pub is_deep: bool,
    /// The types whose presence alone was checked all the same, and why.
    pub uncompared: BTreeMap<&'static str, &'static str>,
    /// The objects of a storage that is the journal which no copy takes along.
    left_in_source: u64,
    repairs: bool,
}

pub(super) struct Report {
    is_deep: bool,
    repairs: bool,
    list: Arc<dyn Listing>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    types: BTreeMap<&'static str, Counts>,
    refusals: BTreeMap<String, u64>,
    reported: HashSet<(ObjectType, Key)>,
    left_in_source: u64,
    still_stored: Option<BTreeMap<ObjectType, u64>>,
}

impl Report {
    pub(super) fn new(is_deep: bool, repairs: bool, list: Arc<dyn Listing>) -> Self {
        Self { is_deep, repairs, list, state: Mutex::default() }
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

    pub(super) fn left_in_source(&self, object_type: ObjectType, failure: &Failure) {
        let name = failure.object.as_deref().map_or_else(|| object_type.to_string(), name);
        tracing::warn!("{}", text::terminal_safe(&format!("a copy leaves out {name}: {failure}")));
        self.state.lock().left_in_source += 1;
    }

    pub(super) fn withdrawn(&self, object_type: ObjectType, count: usize) {
        self.state.lock().types.entry(object_type.name()).or_default().withdrawn += count as u64;
    }

    pub(super) fn still_stored(&self, counts: Option<BTreeMap<ObjectType, u64>>) {
        self.state.lock().still_stored = counts;
    }

    pub(super) fn list<'a>(&self, findings: impl Iterator<Item = Finding<'a>>) -> anyhow::Result<()> {
        let (state, mut listed) = (&mut *self.state.lock(), Vec::new());
        for Finding { object, message, difference, cause } in findings {
            let (object_type, repaired) = (object.object_type(), self.repairs && cause.is_none());
            let key = (object_type, object.key().detached());
            if state.reported.contains(&key) {
                continue;
            }
            if state.reported.len() < MOST_REMEMBERED {
                state.reported.insert(key);
            }
            let counts = state.types.entry(object_type.name()).or_default();
            *if difference.is_some() { &mut counts.damaged } else { &mut counts.missing } += 1;
            counts.repaired += u64::from(repaired);
            let (fields, problem) =
                (difference.map(|it| it.fields.clone()), difference.and_then(|it| it.problem.clone()));
            listed.push(Listed {
                object_type,
                id: name(object),
                place: message.place(),
                fields,
                problem,
                repaired,
                cause,
            });
        }
        if listed.is_empty() {
            return Ok(());
        }
        match self.list.append(&listed) {
            // A repair goes on if its list cannot be printed. Any other run fails, or the storage would seem complete.
            Err(_) if !self.repairs => {
                anyhow::bail!("objects are missing or damaged, and their list can be written no further")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn conclude(
        &self,
        expired: u64,
        offline: Unavailable,
        uncompared: BTreeMap<&'static str, &'static str>,
    ) -> Outcome {
        let State { mut types, refusals, left_in_source, still_stored, .. } = std::mem::take(&mut *self.state.lock());
        let none = still_stored.as_ref().and(Some(0));
        types.values_mut().for_each(|row| row.withdrawn_but_stored = none);
        for (object_type, count) in still_stored.into_iter().flatten() {
            types.entry(object_type.name()).or_default().withdrawn_but_stored = Some(count);
        }
        let total =
            types.values().fold(Counts { withdrawn_but_stored: none, ..Counts::default() }, |sum, row| Counts {
                checked: sum.checked + row.checked,
                missing: sum.missing + row.missing,
                damaged: sum.damaged + row.damaged,
                repaired: sum.repaired + row.repaired,
                withdrawn: sum.withdrawn + row.withdrawn,
                withdrawn_but_stored: sum.withdrawn_but_stored.zip(row.withdrawn_but_stored).map(|(a, b)| a + b),
                refused: sum.refused + row.refused,
            });
        Outcome {
            total,
            types,
            refusals,
            expired,
            offline,
            is_deep: self.is_deep,
            uncompared,
            left_in_source,
            repairs: self.repairs,
        }
    }
}

impl Outcome {
    /// Fails if something stays missing or damaged, or may have been among the expired messages or in an offline partition.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let Self { total, expired, ref offline, .. } = *self;
        let advice = if self.repairs { "refused by the storage" } else { "run again with --repair" };
        let left = total.missing + total.damaged - total.repaired;
        let state = match (total.missing, total.damaged) {
            (_, 0) => "missing",
            (0, _) => "damaged",
            _ => "missing or damaged",
        };
        anyhow::ensure!(left == 0, "{} {state}: {advice}", text::plural(left, "object"));
        anyhow::ensure!(
            self.left_in_source == 0,
            "the source has {} with a wrong id or a broken row, which no copy takes along: mend the source, or list \
             the wrong ids with -X",
            text::plural(self.left_in_source, "object")
        );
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
