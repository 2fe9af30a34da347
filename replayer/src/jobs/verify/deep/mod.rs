//! `verify --deep`: reads each object back, has the [`comparer`] look at it, and replaces what is damaged.

mod comparer;
mod unmatched;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use comparer::Comparer;
pub(super) use comparer::Difference;
use parking_lot::Mutex;
use replay_common::Error;
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::handler::Decoder;
use replay_model::{Object, ObjectType, OriginVisit, OriginVisitStatus};
use replay_storage::{Ability, Entry, Reader};
use unmatched::Unmatched;

/// They take up to 36 MB.
const MOST_UNMATCHED: usize = 1_500_000;

pub(super) struct Inspector {
    reader: Arc<dyn Reader>,
    comparer: Comparer,
    decoder: Decoder,
    unmatched: Mutex<Unmatched>,
    /// The types that this round's fingerprints come from.
    differing_types: Mutex<BTreeSet<ObjectType>>,
    /// The types that came and cannot be read back, and why.
    uncompared: Mutex<BTreeMap<&'static str, &'static str>>,
}

/// Of the objects of a batch, by their places.
#[derive(Default)]
pub(super) struct Inspection {
    pub missing: Vec<usize>,
    pub different: Vec<(usize, Difference)>,
}

impl Inspector {
    /// `source` is the reader of a storage that is the journal.
    pub(super) fn new(reader: Arc<dyn Reader>, source: Option<Arc<dyn Reader>>, decoder: Decoder) -> Self {
        let source_shares_persons = source.as_ref().is_some_and(|it| it.shares_persons());
        let readers = [reader.clone()].into_iter().chain(source).collect();
        let comparer = Comparer { readers, shares_persons: reader.shares_persons(), source_shares_persons };
        let (unmatched, differing_types, uncompared) =
            (Mutex::new(Unmatched::new(MOST_UNMATCHED)), Mutex::default(), Mutex::default());
        Self { reader, comparer, decoder, unmatched, differing_types, uncompared }
    }

    /// `None` if the storage cannot give objects of this type back.
    pub(super) async fn inspect(&self, objects: &[Entry]) -> Result<Option<Inspection>, Error> {
        let Some(object_type) = objects.first().map(|object| object.object_type()) else { return Ok(None) };
        if let Some(why) = self.reader.lacks(Ability::Get, object_type) {
            self.uncompared.lock().insert(object_type.name(), why);
            return Ok(None);
        }
        let (objects, mut inspection) = (self.with_visit_types(objects).await?, Inspection::default());
        for (place, stored) in self.reader.get(&objects).await?.into_iter().enumerate() {
            match stored {
                Some(stored) => {
                    inspection.different.extend(self.comparer.compare(&objects[place], stored).map(|it| (place, it)))
                }
                None => inspection.missing.push(place),
            }
        }
        Ok(Some(inspection))
    }

    /// A status without a type was stored with that of its visit.
    async fn with_visit_types(&self, objects: &[Entry]) -> Result<Vec<Entry>, Error> {
        let untyped = |object: &Object| object.as_origin_visit_status().filter(|it| it.visit_type.is_none()).cloned();
        let statuses = Vec::from_iter(objects.iter().enumerate().filter_map(|(place, it)| Some((place, untyped(it)?))));
        let mut objects = objects.to_vec();
        if statuses.is_empty() || self.reader.lacks(Ability::Get, ObjectType::OriginVisit).is_some() {
            return Ok(objects);
        }
        let visit_of = |(_, OriginVisitStatus { origin, visit, date, .. }): &(usize, OriginVisitStatus)| {
            let (origin, visit) = (origin.clone(), Some(visit.clone()));
            Entry::new(OriginVisit { origin, visit, date: *date, visit_type: Default::default() }.into())
        };
        let visits = self.reader.get(&Vec::from_iter(statuses.iter().map(visit_of))).await?;
        for ((place, status), visit) in statuses.into_iter().zip(visits) {
            if let Some(Ok(Object::OriginVisit(visit))) = visit {
                objects[place] = Entry::new(OriginVisitStatus { visit_type: Some(visit.visit_type), ..status }.into());
            }
        }
        Ok(objects)
    }

    pub(super) fn note(&self, difference: &Difference) {
        self.differing_types.lock().insert(difference.wanted.object_type());
        difference.fingerprints.iter().for_each(|fingerprint| self.unmatched.lock().add(*fingerprint));
    }

    /// The types whose messages may match the fingerprints. Run the inspector as their handler.
    pub(super) fn types_to_search(&self) -> Vec<ObjectType> {
        let differing_types =
            std::mem::take(&mut *self.differing_types.lock()).into_iter().filter(|_| self.has_unmatched());
        BTreeSet::from_iter(differing_types.flat_map(|it| self.comparer.types_to_search(it))).into_iter().collect()
    }

    pub(super) fn has_unmatched(&self) -> bool {
        !self.unmatched.lock().is_empty()
    }

    /// Once [`Self::types_to_search`] are read.
    pub(super) fn is_damage(&self, difference: &Difference) -> bool {
        let unmatched = self.unmatched.lock();
        (difference.is_certain() && unmatched.is_first_round())
            || difference.fingerprints.iter().any(|fingerprint| unmatched.holds(*fingerprint))
    }

    pub(super) fn is_first_round(&self) -> bool {
        self.unmatched.lock().is_first_round()
    }

    /// False if no fingerprint was left out.
    pub(super) fn start_next_round(&self) -> bool {
        self.unmatched.lock().start_next_round()
    }

    pub(super) fn uncompared(&self) -> BTreeMap<&'static str, &'static str> {
        self.uncompared.lock().clone()
    }

    /// Replaces them, and reads them back. Returns why not, for each that is still damaged.
    pub(super) async fn repair(&self, wanted: &[Entry]) -> Result<Vec<Option<String>>, Error> {
        let Some(first) = wanted.first() else { return Ok(Vec::new()) };
        if let Some(why) = self.reader.lacks(Ability::Replace, first.object_type()) {
            return Ok(vec![Some(why.to_owned()); wanted.len()]);
        }
        let (mut distinct, mut places) = (Vec::new(), HashMap::new());
        let mut place_of = |object: &Entry| {
            *places.entry(self.reader.kept(Object::clone(object)).key()).or_insert_with(|| {
                distinct.push(object.clone());
                distinct.len() - 1
            })
        };
        let places = Vec::from_iter(wanted.iter().map(&mut place_of));
        let refusals = self.reader.replace(&distinct).await?;
        let Inspection { missing, different } = self.inspect(&distinct).await?.unwrap_or_default();
        let is_wrong = |it: &Difference| it.is_certain() || self.is_damage(it);
        let unmended =
            missing.into_iter().chain(different.iter().filter(|(_, it)| is_wrong(it)).map(|(place, _)| *place));
        let mut causes =
            HashMap::<usize, String>::from_iter(unmended.map(|it| (it, "it was replaced, and still differs".into())));
        causes.extend(refusals.into_iter().map(|refusal| (refusal.index, refusal.causes.join(": "))));
        Ok(places.iter().map(|place| causes.get(place).cloned()).collect())
    }
}

#[async_trait]
impl Handler for Inspector {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        if self.has_unmatched() {
            let objects = self.decoder.batch(batch)?.objects;
            let fingerprints = Vec::from_iter(objects.iter().flat_map(|object| self.comparer.fingerprints_in(object)));
            let mut unmatched = self.unmatched.lock();
            fingerprints.into_iter().for_each(|fingerprint| unmatched.clear(fingerprint));
        }
        Ok(())
    }
}
