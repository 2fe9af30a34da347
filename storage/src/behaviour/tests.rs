//! That the suite can fail, and the two steps that it cannot test.
//!
//! `retry` and `tenacious` add no step of their own. What they promise is done by [`Retrying`], as a worker sets it up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use replay_model::{ObjectType, Reference};

use super::Suite;
use super::objects::batch;
use crate::settings::{Node, Setting};
use crate::{
    Access, Deadlines, Entry, Error, ErrorKind, Memory, Outages, Pipeline, Reason, Refusal, Registry, Retrying,
    Storage, Tenacity,
};

/// Fails the writes for which `fault` gives a kind.
struct Faulty<F> {
    inner: Arc<dyn Storage>,
    fault: F,
}

#[async_trait]
impl<F: Fn(&[Entry]) -> Option<ErrorKind> + Send + Sync> Storage for Faulty<F> {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        match (self.fault)(batch) {
            Some(kind) => Err(Error::new(kind, "a planted fault")),
            None => self.inner.add(batch).await,
        }
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        self.inner.missing(batch).await
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        self.inner.add_references(edges).await
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        self.inner.check(access).await
    }
}

fn read(yaml: &str) -> Pipeline {
    Pipeline::read(Setting::new("storage", Node::parse(yaml).unwrap()), &Registry::new()).unwrap()
}

#[tokio::test]
#[should_panic(expected = "what_is_added_reaches_the_backend")]
async fn the_suite_fails_a_backend_that_forgets() {
    Suite::new(Arc::new(Memory::default())).reopening(|| Arc::new(Memory::default())).run().await;
}

#[tokio::test]
#[should_panic(expected = "references_may_come_again")]
async fn the_suite_fails_a_backend_that_drops_edges() {
    Suite::new(Arc::new(Memory::default())).reading_edges(|_| Vec::new()).run().await;
}

fn with_fault(pipeline: &Pipeline, fault: impl Fn(&[Entry]) -> Option<ErrorKind> + Send + Sync + 'static) -> Retrying {
    Retrying::new(Arc::new(Faulty { inner: pipeline.open().unwrap(), fault }), Deadlines::default(), Outages::default())
}

#[tokio::test(start_paused = true)]
async fn retry_outlasts_failures_and_tolerates_no_refusal() {
    let pipeline = read("{cls: retry, storage: {cls: memory}}");
    assert_eq!(pipeline.tenacity, None);
    for kind in [ErrorKind::Outage, ErrorKind::Suspect] {
        let calls = AtomicUsize::new(0);
        let storage = with_fault(&pipeline, move |_| (calls.fetch_add(1, Ordering::Relaxed) < 4).then_some(kind));
        let objects = batch(ObjectType::Directory, "retry", 0..8);
        assert_eq!(storage.add(&objects).await, Ok(vec![]), "{kind:?}");
        assert_eq!(storage.missing(&objects).await, Ok(vec![]), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn tenacious_sets_its_limit_and_a_bad_object_costs_no_other() {
    let pipeline = read("{cls: tenacious, error_rate_limit: {errors: 3, window_size: 7}, storage: {cls: memory}}");
    assert_eq!(pipeline.tenacity, Some(Tenacity { errors: 3, window_size: 7 }));
    let objects = batch(ObjectType::Directory, "tenacious", 0..8);
    let bad = objects[5].clone();
    let storage = with_fault(&pipeline, move |batch| batch.contains(&bad).then_some(ErrorKind::Refused));

    let refusals = storage.add(&objects).await.unwrap();

    assert_eq!(Vec::from_iter(refusals.iter().map(|it| (it.index, it.reason))), [(5, Reason::Unacceptable)]);
    assert_eq!(storage.missing(&objects).await, Ok(vec![5]));
}
