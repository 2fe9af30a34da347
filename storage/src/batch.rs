//! The rules that every backend applies to a batch before it writes.

use replay_model::{ByteString, Object, OriginVisitStatus};

use crate::implied::implied_by;
use crate::storage::{Entry, Reason, Refusal};

const NO_VISIT: &str = "the status has no type, and its visit is not stored to take it from; replay the visits first";

/// The objects of a call to [`Storage::add`](crate::Storage::add) that are still to be stored, and the refusals of the others.
pub struct CheckedBatch {
    objects: Vec<Entry>,
    /// Of each object, in the call's batch.
    indexes: Vec<usize>,
    refusals: Vec<Refusal>,
}

impl CheckedBatch {
    /// Refuses what no storage can hold: a visit without a number, or with a URL that is no origin's.
    pub fn new(batch: &[Entry]) -> Self {
        let mut checked = Self { objects: batch.to_vec(), indexes: (0..batch.len()).collect(), refusals: Vec::new() };
        checked.require(|object| implied_by(object).map(drop));
        checked
    }

    /// Those that are not refused, in their order.
    pub fn objects(&self) -> &[Entry] {
        &self.objects
    }

    /// Refuses each object for which `check` gives an error, such as one beyond the schema's limits.
    pub fn require(&mut self, mut check: impl FnMut(&Object) -> Result<(), String>) {
        self.refuse(|object| Some((Reason::Unacceptable, check(object).err()?)));
    }

    /// Refuses each object for which `why_not` gives a reason and a cause.
    pub fn refuse(&mut self, mut why_not: impl FnMut(&Object) -> Option<(Reason, String)>) {
        for (index, object) in std::mem::take(&mut self.indexes).into_iter().zip(std::mem::take(&mut self.objects)) {
            match why_not(&object) {
                Some((reason, cause)) => self.refusals.push(Refusal::new(index, reason, cause)),
                None => {
                    self.indexes.push(index);
                    self.objects.push(object);
                }
            }
        }
    }

    /// Old statuses have no type, and take that of their visit. Look those visits up, then call [`Self::set_visit_types`].
    pub fn untyped_statuses(&self) -> Vec<&OriginVisitStatus> {
        self.objects.iter().filter_map(|object| untyped(object)).collect()
    }

    /// Takes the type of the stored visit of each of [`Self::untyped_statuses`], in that order. A status whose visit is
    /// not stored is refused.
    pub fn set_visit_types(&mut self, types: Vec<Option<ByteString>>) {
        let mut types = types.into_iter();
        for object in &mut self.objects {
            if let Some(status) = untyped(object) {
                *object = Entry::new(OriginVisitStatus { visit_type: types.next().flatten(), ..status.clone() }.into());
            }
        }
        self.require(|object| untyped(object).map_or(Ok(()), |_| Err(NO_VISIT.to_owned())));
    }

    /// What `add` returns, once [`Self::objects`] are durable.
    pub fn into_refusals(mut self) -> Vec<Refusal> {
        self.refusals.sort_by_key(|refusal| refusal.index);
        self.refusals
    }
}

fn untyped(object: &Object) -> Option<&OriginVisitStatus> {
    object.as_origin_visit_status().filter(|status| status.visit_type.is_none())
}

pub(crate) fn picked(batch: &[Entry], indexes: &[usize]) -> Vec<Entry> {
    indexes.iter().map(|&index| batch[index].clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::behaviour::objects::{entry, status};

    #[test]
    fn refusals_name_places_in_the_callers_batch() {
        let untyped = |seed| entry(OriginVisitStatus { visit_type: None, ..status(seed) });
        let mut batch = CheckedBatch::new(&[untyped("a"), entry(status("long")), untyped("b"), untyped("c")]);
        batch
            .require(|object| if object.origin_url().unwrap().ends_with("long") { Err("long".into()) } else { Ok(()) });
        assert_eq!(batch.untyped_statuses().len(), 3);

        batch.set_visit_types(vec![None, Some("git".into()), None]);

        assert_eq!(batch.objects(), [entry(status("b"))]);
        assert_eq!(Vec::from_iter(batch.into_refusals().iter().map(|refusal| refusal.index)), [0, 1, 3]);
    }
}
