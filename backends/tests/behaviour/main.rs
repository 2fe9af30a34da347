//! The one suite that every backend, and every layer over SQLite, must pass. A line below enrols one.

#![cfg(test)]

mod cassandra_damage;
mod subject;

use replay_storage::behaviour::objects;
use subject::Subject;

macro_rules! enrol {
    ($($name:ident: $subject:expr,)*) => {
        $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            $subject.run_suite().await;
        })*
    };
}

enrol! {
    memory: Subject::new("cls: memory"),
    sqlite: Subject::new(subject::SQLITE),
    postgresql: Subject::fresh("postgresql"),
    cassandra: Subject::fresh("cassandra"),
    remote: Subject::fresh("remote"),
    buffer: Subject::layer("cls: buffer, min_batch_size: {directory: 2, revision_parents: 1}"),
    filter: Subject::layer("cls: filter"),
    validate: Subject::layer("cls: validate"),
    record_references: Subject::layer("cls: record_references"),
    // Its database is for readers, and need not be there.
    masking: Subject::layer("cls: masking, db: host=$DIR/absent"),
    journal_writer: Subject::new("{cls: sqlite, db: $DIR/archive.db, journal_writer: {cls: stream, output_stream: $DIR/journal}}"),
}

/// It cannot pass the suite, by design.
#[tokio::test]
async fn noop_accepts_all_and_keeps_nothing() {
    let storage = Subject::new("cls: noop").open();
    let batch = objects::batch(replay_model::ObjectType::Origin, "noop", 0..2);
    assert_eq!(storage.add(&batch).await, Ok(vec![]));
    assert_eq!(storage.missing(&batch).await, Ok(vec![0, 1]));
}
