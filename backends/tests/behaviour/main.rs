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
#[path = "../../src/hashed_names.rs"]
#[allow(dead_code)]
mod hashed_names;
#[path = "../../src/sqlite/mod.rs"]
#[allow(dead_code)]
mod sqlite;
#[path = "../../src/remote/read/token.rs"]
#[allow(dead_code)]
mod sqlite_token;
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tool() {
    use replay_storage::{model::*, settings::*, *};
    let cfg = std::env::var("CFG").unwrap();
    if std::env::var("SUITE").is_ok() {
        return Subject::new(&cfg).run_suite().await;
    }
    let reader = Pipeline::read(Setting::new("storage", Node::parse(&cfg).unwrap()), &replay_backends::registry())
        .unwrap()
        .open_reader()
        .unwrap()
        .unwrap();
    println!("check {:?}", reader.check(Access::Write).await.map_err(|e| e.to_string()));
    for t in ObjectType::ALL.into_iter().filter(|t| reader.lacks(Ability::Scan, *t).is_none()) {
        let (mut all, mut pages, mut est) = (Vec::new(), 0, 0.0);
        let began = std::time::Instant::now();
        for i in 0..3 {
            let mut after: Option<String> = None;
            loop {
                match reader.scan(t, Range::ALL.part(i, 3), after.as_deref()).await {
                    Ok(page) => {
                        pages += 1;
                        if after.is_none() {
                            est += page.objects.len() as f64 / page.done;
                        }
                        all.extend(page.objects);
                        after = page.next;
                    }
                    Err(e) => {
                        println!("  ERR {:?} {e} {:?}", e.kind(), e.remedy());
                        break;
                    }
                }
                if after.is_none() {
                    break;
                }
            }
        }
        let good: Vec<Entry> = all.iter().flatten().cloned().map(Entry::new).collect();
        let keys: std::collections::HashSet<_> = good.iter().map(|o| o.key()).collect();
        let wrong =
            good.iter().filter(|o| o.id().is_some_and(|id| o.computed_id().unwrap().unwrap()[..] != id[..])).count();
        let anon = good.iter().filter(|o| o.looks_anonymised()).count();
        println!(
            "{t}: {} distinct {} wrong ids {wrong} anon {anon} pages {pages} est {est:.0} {:?}",
            good.len(),
            keys.len(),
            began.elapsed()
        );
        for row in all.iter().filter_map(|s| s.as_ref().err()) {
            println!("  BROKEN {row} {:?}", row.key);
        }
        let some = &good[..good.len().min(2)];
        assert_eq!(reader.get(some).await.unwrap(), Vec::from_iter(some.iter().map(|o| Some(Ok((**o).clone())))));
    }
}
