//! What the `Storage` trait promises.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use replay_common::Error;
use replay_common::retry::retry;
use replay_model::{Content, ObjectType, Origin, OriginVisit, OriginVisitStatus, Reference};

use super::objects::{self, batch, entry};
use crate::{Access, Entry, ErrorKind, Storage};

async fn store(storage: &dyn Storage, batch: &[Entry]) {
    assert_eq!(storage.add(batch).await, Ok(vec![]), "{}", batch[0].object_type());
    assert_missing(storage, batch, &[]).await;
}

async fn assert_missing(storage: &dyn Storage, batch: &[Entry], expected: &[usize]) {
    assert_eq!(storage.missing(batch).await.as_deref(), Ok(expected), "{}", batch[0].object_type());
}

/// Why the object is refused, whether by a refusal or by failing the call.
async fn refusal(storage: &dyn Storage, object: &Entry) -> Option<String> {
    match storage.add(std::slice::from_ref(object)).await {
        Ok(refusals) => refusals.first().map(|refusal| refusal.causes.join(": ")),
        Err(error) if error.kind() == ErrorKind::Refused => Some(error.to_string()),
        Err(error) => panic!("{error:?} is no refusal of {object:?}"),
    }
}

/// Tries again after a deadlock or a lost race, as the outermost layer would.
async fn store_with_retries(storage: &dyn Storage, batch: &[Entry]) {
    let mut pauses = std::iter::repeat_n(Duration::from_millis(50), 100);
    let policy =
        |error: &Error| pauses.next().filter(|_| matches!(error.kind(), ErrorKind::Outage | ErrorKind::Suspect));
    assert_eq!(retry(policy, || storage.add(batch)).await, Ok(vec![]), "{}", batch[0].object_type());
}

pub(super) async fn checks_and_empty_calls_succeed(storage: &dyn Storage) {
    assert_eq!(storage.check(Access::Read).await, Ok(()));
    assert_eq!(storage.check(Access::Write).await, Ok(()));
    assert_eq!(storage.add(&[]).await, Ok(vec![]));
    assert_eq!(storage.missing(&[]).await, Ok(vec![]));
    assert_eq!(storage.add_references(&[]).await, Ok(()));
}

pub(super) async fn what_is_added_is_no_longer_missing(storage: &dyn Storage) {
    for object_type in ObjectType::ALL {
        let objects = batch(object_type, "missing", 0..4);
        let asked = [0, 1, 2, 3, 0, 1].map(|index| objects[index].clone());
        assert_missing(storage, &asked, &[0, 1, 2, 3, 4, 5]).await;
        store(storage, &objects[1..3]).await;
        assert_missing(storage, &asked, &[0, 3, 4]).await;
    }
}

pub(super) async fn objects_may_come_again(storage: &dyn Storage) {
    for object_type in ObjectType::ALL {
        let objects = batch(object_type, "again", 0..3);
        store(storage, &[0, 1, 0, 0].map(|index| objects[index].clone())).await;
        store(storage, &objects).await;
    }
}

pub(super) async fn each_part_of_a_key_counts(storage: &dyn Storage) {
    let (content, visit, status) = (objects::content("key"), objects::visit("key"), objects::status("key"));
    let other = |len| objects::hash("another key", len);
    let families = [
        vec![
            entry(content.clone()),
            entry(Content { sha1: other(20), ..content.clone() }),
            entry(Content { sha1_git: other(20), ..content.clone() }),
            entry(Content { sha256: other(32), ..content.clone() }),
            entry(Content { blake2s256: other(32), ..content }),
        ],
        vec![entry(visit.clone()), entry(OriginVisit { visit: Some(2.into()), ..visit })],
        vec![
            entry(status.clone()),
            entry(OriginVisitStatus { visit: 2.into(), ..status.clone() }),
            entry(OriginVisitStatus { date: objects::date(2), ..status }),
        ],
    ];
    for family in families {
        store(storage, &family[..1]).await;
        assert_missing(storage, &family, &Vec::from_iter(1..family.len())).await;
        store(storage, &family).await;
    }
}

pub(super) async fn implied_objects_are_added(storage: &dyn Storage) {
    store(storage, &[entry(objects::visit("of a visit"))]).await;
    store(storage, &[entry(objects::status("of a status"))]).await;
    let origins = ["of a visit", "of a status"].map(|seed| entry(Origin::from_url(objects::url(seed)).unwrap()));
    assert_missing(storage, &origins, &[]).await;
    assert_missing(storage, &[entry(objects::visit("of a status"))], &[0]).await;

    let metadata = batch(ObjectType::RawExtrinsicMetadata, "implied", 0..1);
    store(storage, &metadata).await;
    let metadata = metadata[0].as_raw_extrinsic_metadata().unwrap();
    assert_missing(storage, &[entry(metadata.authority.clone())], &[]).await;
    assert_missing(storage, &[entry(metadata.fetcher.clone())], &[]).await;
}

pub(super) async fn a_status_without_type_needs_its_visit(storage: &dyn Storage) {
    let status = [entry(OriginVisitStatus { visit_type: None, ..objects::status("untyped") })];
    let why = refusal(storage, &status[0]).await.expect("a refusal");
    assert!(why.contains("visits first"), "{why}");
    assert_missing(storage, &status, &[0]).await;
    store(storage, &[entry(objects::visit("untyped"))]).await;
    store(storage, &status).await;
}

pub(super) async fn a_visit_without_a_number_is_refused(storage: &dyn Storage) {
    for visit in [None, Some(0.into())] {
        let unnumbered = entry(OriginVisit { visit, ..objects::visit("unnumbered") });
        assert!(refusal(storage, &unnumbered).await.is_some());
    }
}

pub(super) async fn a_large_directory_is_stored(storage: &dyn Storage) {
    store(storage, &[entry(objects::directory("large", 2500))]).await;
}

pub(super) async fn overlapping_calls_may_run_at_once(storage: &dyn Storage) {
    for object_type in ObjectType::ALL {
        let forwards = batch(object_type, "overlap", 0..6);
        let backwards: Vec<Entry> = forwards.iter().rev().cloned().collect();
        join_all([&forwards[..4], &backwards[..4], &forwards[1..5]].map(|part| store_with_retries(storage, part)))
            .await;
        assert_missing(storage, &forwards, &[]).await;
    }
}

pub(super) async fn a_dropped_call_harms_no_later_one(storage: &dyn Storage) {
    for (object_type, millis) in [(ObjectType::Directory, 0), (ObjectType::Revision, 2), (ObjectType::Snapshot, 5)] {
        let objects = batch(object_type, "dropped", 0..30);
        let _ = tokio::time::timeout(Duration::from_millis(millis), storage.add(&objects)).await;
        store_with_retries(storage, &objects).await;
        assert_missing(storage, &objects, &[]).await;
    }
}

pub(super) async fn what_is_added_reaches_the_backend(
    storage: &dyn Storage,
    reopen: Option<impl Fn() -> Arc<dyn Storage>>,
) {
    let Some(reopen) = reopen else { return };
    for object_type in ObjectType::ALL {
        let objects = batch(object_type, "reaches", 0..2);
        store(storage, &objects[..1]).await;
        assert_missing(&*reopen(), &objects, &[1]).await;
    }
}

pub(super) async fn references_may_come_again(
    storage: &dyn Storage,
    stored: Option<impl Fn(&[Reference]) -> Vec<Reference>>,
) {
    let mut edges = Vec::new();
    for object_type in ObjectType::ALL {
        batch(object_type, "edges", 0..1)[0].references(&mut edges).unwrap();
    }
    assert_eq!(edges.len(), 10);
    assert_eq!(storage.add_references(&edges[..6]).await, Ok(()));
    assert_eq!(storage.add_references(&edges[3..9].repeat(2)).await, Ok(()));
    if let Some(stored) = stored.map(|stored| stored(&edges)) {
        assert_eq!(Vec::from_iter(edges.iter().filter(|edge| !stored.contains(edge))), [&edges[9]]);
    }
}

pub(super) async fn each_valid_vector_is_stored_or_refused(storage: &dyn Storage) {
    let mut stored = 0;
    for (name, object) in objects::vectors() {
        let refusal = refusal(storage, &object).await;
        let missing = storage.missing(&[object]).await.unwrap_or_else(|error| panic!("{name}: {error:?}"));
        match refusal {
            Some(why) => assert!(!name.ends_with("/plain"), "{name}: {why}"),
            None => {
                assert!(missing.is_empty(), "{name}");
                stored += 1;
            }
        }
    }
    assert!(stored > 110, "only {stored} were stored");
}
