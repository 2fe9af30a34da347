//! The tests that every backend and layer must pass.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! use std::sync::Arc;
//!
//! use replay_storage::Memory;
//! use replay_storage::behaviour::Suite;
//!
//! Suite::new(Arc::new(Memory::default())).run().await;
//! # }
//! ```

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "these are tests")]

mod cases;
pub mod objects;
mod reading;
#[cfg(test)]
mod tests;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use replay_model::Reference;

use crate::{Reader, Storage};

type StoredEdges<'a> = Box<dyn Fn(&[Reference]) -> Vec<Reference> + 'a>;

/// The cases, and the storage to run them on.
pub struct Suite<'a> {
    storage: Arc<dyn Storage>,
    reopen: Option<Box<dyn Fn() -> Arc<dyn Storage> + 'a>>,
    stored_edges: Option<StoredEdges<'a>>,
    reader: Option<Arc<dyn Reader>>,
}

impl<'a> Suite<'a> {
    /// `storage` must be empty.
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self { storage, reopen: None, stored_edges: None, reader: None }
    }

    /// Also tests that objects are durable. `reopen` opens the same backend again, with no layer.
    #[must_use]
    pub fn reopening(self, reopen: impl Fn() -> Arc<dyn Storage> + 'a) -> Self {
        Self { reopen: Some(Box::new(reopen)), ..self }
    }

    /// Also tests that edges are stored. `stored` reads the backend by other means, and returns at least those of the
    /// given edges that it holds.
    #[must_use]
    pub fn reading_edges(self, stored: impl Fn(&[Reference]) -> Vec<Reference> + 'a) -> Self {
        Self { stored_edges: Some(Box::new(stored)), ..self }
    }

    /// Also tests the backend's reader, and judges `add` by what that gives back.
    #[must_use]
    pub fn reading_back(self, reader: Arc<dyn Reader>) -> Self {
        Self { reader: Some(reader), ..self }
    }

    /// Runs every case, on a tokio runtime that has time enabled.
    ///
    /// # Panics
    ///
    /// With the names of the cases that fail.
    pub async fn run(self) {
        let (storage, mut failed) = (&*self.storage, Vec::new());
        macro_rules! run {
            ($($case:ident $(($more:expr))?),*) => {
                $(if AssertUnwindSafe(cases::$case(storage $(, $more)?)).catch_unwind().await.is_err() {
                    failed.push(stringify!($case));
                })*
            };
        }
        run!(
            checks_and_empty_calls_succeed,
            what_is_added_is_no_longer_missing,
            objects_may_come_again,
            each_part_of_a_key_counts,
            implied_objects_are_added,
            a_status_without_type_needs_its_visit,
            a_visit_without_a_number_is_refused,
            a_large_directory_is_stored,
            overlapping_calls_may_run_at_once,
            a_dropped_call_harms_no_later_one,
            what_is_added_reaches_the_backend(self.reopen.as_ref()),
            references_may_come_again(self.stored_edges.as_ref()),
            each_valid_vector_is_stored_or_refused
        );
        macro_rules! run_reading {
            ($reader:expr, $($case:ident),*) => {
                $(if AssertUnwindSafe(reading::$case(storage, $reader)).catch_unwind().await.is_err() {
                    failed.push(stringify!($case));
                })*
            };
        }
        if let Some(reader) = self.reader.as_deref() {
            run_reading!(
                reader,
                what_is_added_comes_back,
                each_stored_vector_comes_back,
                a_swhid_finds_its_object,
                ranges_hold_each_object_once,
                an_object_can_be_replaced
            );
        }
        assert!(failed.is_empty(), "failed: {failed:#?}");
    }
}
