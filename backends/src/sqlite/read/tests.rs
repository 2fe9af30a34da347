use replay_storage::behaviour::objects::batch;
use replay_storage::{BackendFactory, BrokenRow};
use tempfile::TempDir;

use super::*;
use crate::sqlite::Config;

async fn filled(objects: &[Entry]) -> (TempDir, Connection, SqliteReader) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("archive.db");
    assert_eq!(Config { path: path.clone() }.open().unwrap().add(objects).await, Ok(vec![]));
    (folder, Connection::open(&path).unwrap(), SqliteReader::new(path))
}

async fn scan(reader: &SqliteReader, object_type: ObjectType, range: Range) -> Vec<Stored> {
    let mut page = reader.scan(object_type, range, None).await.unwrap();
    let mut objects = page.objects;
    while let Some(after) = page.next {
        page = reader.scan(object_type, range, Some(&after)).await.unwrap();
        objects.extend(page.objects);
    }
    objects
}

#[tokio::test]
async fn an_absent_or_empty_file_is_an_error_and_stays_so() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("archive.db");
    for files in [0, 1] {
        let error = SqliteReader::new(path.clone()).check(Access::Read).await.unwrap_err();
        assert_eq!((error.kind(), error.remedy().is_some()), (ErrorKind::Setup, true));
        let sizes = folder.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len());
        assert_eq!(Vec::from_iter(sizes), vec![0; files]);
        std::fs::write(&path, "").unwrap();
    }
}

#[tokio::test]
async fn a_bad_cell_breaks_its_object_until_that_is_replaced() {
    use ObjectType::*;
    for (object_type, damage, field) in [
        (OriginVisit, "origin_visit SET date = '2024-01-02'", "date"),
        (Content, "content SET length = '7'", "length"),
        (Content, "content SET length = -7", "length"),
        (SkippedContent, "skipped_content SET status = 'visible'", "status"),
        (Directory, "directory_entry SET perms = 0.5", "entries.perms"),
        (Directory, "directory_entry SET name = x'61'", "entries"),
        (Revision, "revision SET message = 'text'", "message"),
        (Revision, "revision SET author_fullname = NULL", "author"),
        (Revision, "revision SET date_seconds = 1 << 60", "timestamp.seconds"),
        (Release, "release SET metadata = x'c1'", "metadata"),
        (Snapshot, "snapshot_branch SET name = x'61'", "branches"),
        (ExtId, "extid SET target = 'swh:1:rev:'", "target"),
    ] {
        let objects = batch(object_type, "bad", 0..1);
        let (_folder, file, reader) = filled(&objects).await;
        file.execute_batch(&format!("UPDATE {damage}")).unwrap();
        let stored = reader.get(&objects).await.unwrap().remove(0).unwrap();
        assert!(matches!(&stored, Err(BrokenRow { field: found, .. }) if found == field), "{damage}: {stored:?}");
        assert_eq!(scan(&reader, object_type, Range::ALL).await, [stored]);
        assert_eq!(reader.replace(&objects).await, Ok(vec![]));
        assert_eq!(reader.get(&objects).await, Ok(vec![Some(Ok((*objects[0]).clone()))]));
    }
}

#[tokio::test]
async fn a_scan_gets_past_keys_of_any_type() {
    let (_folder, file, reader) = filled(&batch(ObjectType::SkippedContent, "keys", 0..10)).await;
    let rows = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
                INSERT INTO skipped_content (sha1_git, sha1, length, status, reason)";
    for key in ["NULL, randomblob(20)", "i + 0.5, NULL", "CAST(x'ff' AS TEXT) || i, NULL", "x'80', randomblob(20)"] {
        file.execute_batch(&format!("{rows} SELECT {key}, 1, 'absent', '' FROM n")).unwrap();
    }
    let mut all = Vec::new();
    for index in 0..4 {
        all.extend(scan(&reader, ObjectType::SkippedContent, Range::ALL.part(index, 4)).await);
    }
    assert_eq!((all.len(), all.iter().filter(|stored| stored.is_err()).count()), (10_010, 5000));
}

#[tokio::test]
async fn a_position_outlasts_a_vacuum() {
    let objects = batch(ObjectType::MetadataAuthority, "vacuum", 0..Page::OBJECTS + 500);
    let (_folder, file, reader) = filled(&objects).await;
    let first = reader.scan(ObjectType::MetadataAuthority, Range::ALL, None).await.unwrap();
    assert_eq!(first.done, 0.8);
    file.execute_batch("DELETE FROM metadata_authority WHERE url LIKE '%/1'; VACUUM").unwrap();
    let second = reader.scan(ObjectType::MetadataAuthority, Range::ALL, first.next.as_deref()).await.unwrap();
    assert_eq!((second.objects.len(), second.next), (500, None));
    assert!(second.objects.iter().all(|object| !first.objects.contains(object)));
}
