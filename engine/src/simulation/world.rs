//! What outlives a worker: the logs, the commits, what is stored and recorded, and the invariants over them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use replay_common::ErrorKind;
use replay_model::{DateTime, Object, ObjectType, Origin, OriginVisit, OriginVisitStatus, VisitState};
use tokio::time::Instant;

/// A log's index and an offset. An object's URL starts with it.
pub(super) type Place = (usize, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Nature {
    Good,
    Tombstone,
    /// A known failure.
    BrokenRule,
    Undecodable,
    /// The storage refuses the whole call that holds it.
    Refused,
    /// Calls that hold it hang, while faults last.
    Poison,
}

/// A breach of contract, to show that the invariants can fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lie {
    StorageDropsWrites,
    ReporterDropsRecords,
    OutagesAreRefusals,
    StatusesOvertakeVisits,
}

pub(super) struct Log {
    pub object_type: ObjectType,
    pub messages: Vec<(i64, Nature, Vec<u8>)>,
    pub end: i64,
    pub committed: i64,
}

pub(super) struct World {
    rng: Rng,
    started: Instant,
    pub logs: Vec<Log>,
    pub faults_end: Instant,
    /// Every call of the storage fails in this way for a while.
    pub outage: (Range<Instant>, ErrorKind),
    pub lie: Option<Lie>,
    /// Stored or recorded.
    pub safe: BTreeSet<Place>,
    pub visit_order: VisitOrder,
    violation: Option<String>,
}

/// The visits that this worker was given before each status, which may need one of them for its type.
#[derive(Default)]
pub(super) struct VisitOrder {
    visits: BTreeSet<Place>,
    before_status: BTreeMap<Place, BTreeSet<Place>>,
}

impl VisitOrder {
    pub(super) fn delivered(&mut self, object_type: ObjectType, place: Place) {
        match object_type {
            ObjectType::OriginVisit => drop(self.visits.insert(place)),
            ObjectType::OriginVisitStatus => drop(self.before_status.entry(place).or_insert(self.visits.clone())),
            _ => {}
        }
    }

    /// Its visits are now another worker's.
    pub(super) fn revoked(&mut self, log: usize) {
        self.before_status.values_mut().chain([&mut self.visits]).for_each(|visits| visits.retain(|it| it.0 != log));
    }
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub(super) fn new(seed: u64, lie: Option<Lie>) -> Self {
        let (mut rng, started) = (Rng::with_seed(seed), Instant::now());
        // A few runs are long enough for a poison object to be recorded, and for an outage to outlast `poison_after`.
        let faults_last = Duration::from_millis(if rng.u8(..25) == 0 { 300_000 } else { rng.u64(..15_000) });
        let outage_start = started + span(&mut rng, 5000);
        let outage = outage_start..outage_start + faults_last.mul_f64(rng.f64() * f64::from(rng.u8(..2)));
        let outage = (outage, if rng.bool() { ErrorKind::Outage } else { ErrorKind::Suspect });
        let logs = (0..rng.usize(1..=4)).map(|index| log(index, &mut rng)).collect();
        let (faults_end, (safe, visit_order, violation)) = (started + faults_last, Default::default());
        Self(Arc::new(Mutex::new(World { rng, started, logs, faults_end, outage, lie, safe, visit_order, violation })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock()
    }
}

impl World {
    /// Random numbers for one decision, and whether faults still happen.
    pub(super) fn dice(&mut self) -> (Rng, bool) {
        (self.rng.fork(), Instant::now() < self.faults_end)
    }

    pub(super) fn nature(&self, (log, offset): Place) -> Nature {
        self.logs[log].messages.iter().find(|message| message.0 == offset).unwrap().1
    }

    pub(super) fn violate(&mut self, what: String) {
        self.violation.get_or_insert(format!("{what}, {:?} into the run", self.started.elapsed()));
    }

    /// Judges a commit when it is asked for, whether or not it will arrive.
    pub(super) fn judge_commit(&mut self, log: usize, offset: i64) {
        let passed =
            self.logs[log].messages.iter().filter(|(at, nature, _)| *at < offset && *nature != Nature::Tombstone);
        if let Some(lost) = passed.map(|message| message.0).find(|at| !self.safe.contains(&(log, *at))) {
            self.violate(format!("log {log}: commit {offset} passes {lost}, which is neither stored nor recorded"));
        }
        if offset < self.logs[log].committed {
            self.violate(format!("log {log}: the commit goes back to {offset}"));
        }
    }

    pub(super) fn judge_write(&mut self, place: Place) {
        let earlier_visits = self.visit_order.before_status.get(&place);
        if let Some(visit) = earlier_visits.and_then(|visits| visits.difference(&self.safe).next()) {
            self.violate(format!("the status {place:?} is written before the visit {visit:?}"));
        }
    }

    /// Another member of the group handles some of a log.
    pub(super) fn advance_elsewhere(&mut self, index: usize, by: i64) {
        let log = &mut self.logs[index];
        log.committed = (log.committed + by).min(log.end);
        let committed = log.committed;
        self.safe.extend(log.messages.iter().filter(|message| message.0 < committed).map(|message| (index, message.0)));
    }

    fn is_at_the_end(&self) -> bool {
        self.logs.iter().all(|log| log.committed == log.end)
    }

    pub(super) fn is_over(&self) -> bool {
        self.violation.is_some() || self.is_at_the_end()
    }

    pub(super) fn verdict(&mut self, in_time: bool) -> Result<(), String> {
        if !in_time {
            self.violate("the run goes on although faults have ended".into());
        }
        self.violation.take().map_or(Ok(()), Err)
    }
}

/// Up to so many milliseconds, with short spans as likely as long ones.
pub(super) fn span(rng: &mut Rng, longest: u64) -> Duration {
    Duration::from_millis((longest as f64).powf(rng.f64()) as u64)
}

pub(super) fn place_of(object: &Object) -> Place {
    let mut parts = object.origin_url().unwrap().split('/');
    (parts.next().unwrap().parse().unwrap(), parts.next().unwrap().parse().unwrap())
}

fn log(index: usize, rng: &mut Rng) -> Log {
    let types = [ObjectType::Origin, ObjectType::Origin, ObjectType::OriginVisit, ObjectType::OriginVisitStatus];
    let object_type = types[rng.usize(..types.len())];
    let gap = |rng: &mut Rng| if rng.u8(..6) == 0 { rng.i64(1..4) } else { 0 };
    let (mut messages, mut end) = (Vec::new(), gap(rng));
    for _ in 0..rng.usize(..20) {
        let odd = [Nature::Tombstone, Nature::BrokenRule, Nature::Undecodable, Nature::Refused, Nature::Poison];
        let nature = odd.get(rng.usize(..40)).copied().unwrap_or(Nature::Good);
        let url = format!("{index}/{end}/{}", "x".repeat(if rng.u8(..20) == 0 { 2000 } else { 0 }));
        messages.push((end, nature, value(object_type, nature, url)));
        end += 1 + gap(rng);
    }
    Log { object_type, messages, end, committed: 0 }
}

fn value(object_type: ObjectType, nature: Nature, url: String) -> Vec<u8> {
    let (origin, date, visit) = (url.into(), DateTime::UNIX_EPOCH, 1.into());
    let object: Object = match (object_type, nature) {
        (_, Nature::Undecodable | Nature::Tombstone) => return vec![0xc1],
        (ObjectType::Origin, Nature::BrokenRule) => Origin { url: origin, id: vec![0; 20].into() }.into(),
        (ObjectType::Origin, _) => Origin::from_url(origin).unwrap().into(),
        (ObjectType::OriginVisit, _) => {
            let visit = (nature != Nature::BrokenRule).then_some(visit);
            OriginVisit { origin, date, visit_type: "git".into(), visit }.into()
        }
        _ => {
            OriginVisitStatus { origin, visit, date, status: VisitState::Full, snapshot: None, visit_type: None }.into()
        }
    };
    let mut value = Vec::new();
    object.encode(&mut value);
    value
}
