//! Passing on a part of a batch.

use crate::{Entry, Refusal};

pub(crate) fn picked(batch: &[Entry], indexes: &[usize]) -> Vec<Entry> {
    indexes.iter().map(|&index| batch[index].clone()).collect()
}

/// Turns places among the objects at `indexes` into places in their batch.
pub(crate) fn placed(refusals: Vec<Refusal>, indexes: &[usize]) -> Vec<Refusal> {
    refusals.into_iter().map(|refusal| Refusal { index: indexes[refusal.index], ..refusal }).collect()
}
