//! What each small layer sends to the storage below it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use replay_common::Error;
use replay_common::settings::{Node, Setting};
use replay_model::{Directory, DirectoryEntry, EntryType, Object, Reference};

use super::{buffer, filter, record_references, validate};
use crate::{Access, Entry, LayerFactory, Memory, Reason, Refusal, Storage};

/// Logs its writes, and refuses directories that have a raw manifest.
#[derive(Default)]
struct Spy {
    memory: Memory,
    calls: Mutex<Vec<String>>,
}

impl Spy {
    fn calls(&self) -> Vec<String> {
        self.calls.lock().drain(..).collect()
    }
}

#[async_trait]
impl Storage for Spy {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let directories = || batch.iter().map(|entry| entry.as_directory().unwrap());
        self.calls.lock().push(format!("{:?}", Vec::from_iter(directories().map(|it| it.entries.len()))));
        self.memory.add(batch).await?;
        let refused = directories().enumerate().filter(|(_, directory)| directory.raw_manifest.is_some());
        Ok(refused.map(|(index, _)| Refusal::new(index, Reason::Unacceptable, "raw")).collect())
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        self.memory.missing(batch).await
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        self.calls.lock().push(format!("{} edges", edges.len()));
        Ok(())
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }
}

/// Known in the spy's log by its number of entries, which have two targets between them.
fn directory(len: usize) -> Entry {
    let names: Vec<String> = (0..len).map(|number| number.to_string()).collect();
    let entries = names.iter().zip([&[1; 20], &[2; 20]].into_iter().cycle()).map(|(name, target)| DirectoryEntry {
        name: name.as_bytes(),
        entry_type: EntryType::File,
        target,
        perms: 0o100644.into(),
    });
    let directory = Directory { entries: entries.collect(), id: Bytes::new(), raw_manifest: None };
    Arc::new(Object::from(directory).with_id().unwrap())
}

fn changed(len: usize, change: impl Fn(&mut Directory)) -> Entry {
    let mut directory = directory(len).as_directory().unwrap().clone();
    change(&mut directory);
    Arc::new(directory.into())
}

fn refused_below(len: usize) -> Entry {
    changed(len, |directory| directory.raw_manifest = Some(Bytes::new()))
}

async fn refused(storage: &dyn Storage, batch: &[Entry]) -> Vec<usize> {
    storage.add(batch).await.unwrap().iter().map(|refusal| refusal.index).collect()
}

fn buffer(sizes: &str, spy: &Arc<Spy>) -> Arc<dyn Storage> {
    let keys = Setting::new("buffer", Node::parse(&format!("min_batch_size: {sizes}")).unwrap());
    buffer::Config::read(&mut keys.read().unwrap()).unwrap().wrap(spy.clone()).unwrap()
}

#[tokio::test]
async fn buffer_cuts_by_count_and_by_weight() {
    for (sizes, expected) in [
        ("{}", &["[2, 1, 9, 3]"][..]),
        ("{directory: 3, unknown: 1}", &["[2, 1, 9]", "[3]"]),
        ("{directory_entries: 5}", &["[2, 1]", "[9]", "[3]"]),
        ("{directory: 0}", &["[2]", "[1]", "[9]", "[3]"]),
    ] {
        let spy = Arc::default();
        assert_eq!(refused(&*buffer(sizes, &spy), &[1, 2, 1, 9, 3].map(directory)).await, [0; 0]);
        assert_eq!(spy.calls(), expected, "{sizes}");
    }
}

#[tokio::test]
async fn buffer_loses_no_duplicate_of_a_refused_object() {
    let spy = Arc::default();
    let batch = [directory(1), refused_below(2), directory(3), refused_below(1), refused_below(2), directory(3)];
    assert_eq!(refused(&*buffer("{}", &spy), &batch).await, [1, 3, 4]);
    assert_eq!(spy.calls(), ["[1, 2, 3]", "[1, 2]"]);
}

#[tokio::test]
async fn filter_sends_only_what_is_missing() {
    let spy = Arc::new(Spy::default());
    let filter = filter::Filter(spy.clone());
    filter.add(&[directory(1)]).await.unwrap();
    filter.add(&[directory(1)]).await.unwrap();
    assert_eq!(refused(&filter, &[directory(1), directory(2), refused_below(3)]).await, [2]);
    assert_eq!(spy.calls(), ["[1]", "[2, 3]"]);
}

#[tokio::test]
async fn validate_refuses_only_the_wrong_id() {
    let spy = Arc::new(Spy::default());
    let batch = [directory(1), changed(0, |directory| directory.id = "?".into()), directory(3)];
    let why = "refused by `validate`: its id is 3f, and should be 4b825dc642cb6eb9a060e54bf8d69288fbee4904";
    assert_eq!(validate::Validate(spy.clone()).add(&batch).await, Ok(vec![Refusal::new(1, Reason::Unacceptable, why)]));
    assert_eq!(spy.calls(), ["[1, 3]"]);
}

#[tokio::test]
async fn record_references_writes_each_edge_once_and_first() {
    let spy = Arc::new(Spy::default());
    let batch = [changed(1, |directory| directory.id = "short".into()), directory(5), refused_below(0)];
    assert_eq!(refused(&record_references::RecordReferences(spy.clone()), &batch).await, [0, 2]);
    assert_eq!(spy.calls(), ["2 edges", "[5, 0]"]);
}
