//! Cassandra's reader on rows that only CQL can make.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use replay_model::*;
use replay_storage::behaviour::objects::batch;
use replay_storage::{Entry, Page, Range, Reader, Storage, Stored};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;

use crate::subject::{Subject, read};

struct Keyspace {
    storage: Arc<dyn Storage>,
    reader: Arc<dyn Reader>,
    session: Session,
    _subject: Subject,
}

impl Keyspace {
    async fn new() -> Self {
        let subject = Subject::fresh("cassandra");
        let config: serde_json::Value = serde_json::from_str(&subject.config).unwrap();
        let session = SessionBuilder::new()
            .known_node(format!("{}:{}", config["hosts"][0].as_str().unwrap(), config["port"]))
            .user("cassandra", "cassandra")
            .use_keyspace(config["keyspace"].as_str().unwrap(), false)
            .timestamp_generator(Arc::new(scylla::policies::timestamp_generator::MonotonicTimestampGenerator::new()));
        let reader = read(&subject.config).open_reader().unwrap().unwrap();
        Self { storage: subject.open(), reader, session: session.build().await.unwrap(), _subject: subject }
    }

    async fn cql(&self, cql: &str) {
        for statement in cql.split(';') {
            self.session.query_unpaged(statement, ()).await.unwrap_or_else(|error| panic!("{statement}: {error}"));
        }
    }

    async fn number(&self, cql: &str) -> i64 {
        self.session.query_unpaged(cql, ()).await.unwrap().into_rows_result().unwrap().first_row::<(i64,)>().unwrap().0
    }

    async fn state(&self, object: &Entry) -> String {
        let kept = |object: &Object| self.reader.kept(object.clone()).in_name_order();
        match self.reader.get(std::slice::from_ref(object)).await.unwrap().remove(0) {
            None => "missing".into(),
            Some(Err(row)) => format!("broken {}", row.field),
            Some(Ok(stored)) => kept(object).differences(&kept(&stored)).join(" "),
        }
    }

    async fn scan(&self, object_type: ObjectType, range: Range, mut after: Option<String>) -> Vec<Stored> {
        let mut all = Vec::new();
        loop {
            let page = self.reader.scan(object_type, range, after.as_deref()).await.unwrap();
            assert!(page.objects.len() <= Page::OBJECTS);
            all.extend(page.objects);
            after = page.next;
            if after.is_none() {
                return all;
            }
        }
    }
}

/// A key of 16 bytes with that token: Murmur3 backwards.
fn key_with_token(token: i64, variant: u64) -> Bytes {
    let inverse = |odd: u64| (0..6).fold(odd, |x, _| x.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(x))));
    let over = |x: u64, odd| x.wrapping_mul(inverse(odd));
    let shift = |x: u64| x ^ (x >> 33);
    let unmix = |x| shift(over(shift(over(shift(x), 0xc4ceb9fe1a85ec53)), 0xff51afd7ed558ccd));
    let (c1, c2) = (0x87c37b91114253d5, 0x4cf5ad432745937f);
    let (h1, h2) = (unmix((token as u64).wrapping_sub(variant)), unmix(variant));
    let h2 = h2.wrapping_sub(h1);
    let (h1, h2) = (h1.wrapping_sub(h2) ^ 16, h2 ^ 16);
    let k2 = over(h2.wrapping_sub(0x38495ab5), 5).wrapping_sub(h1).rotate_right(31);
    let k1 = over(h1.wrapping_sub(0x52dce729), 5).rotate_right(27);
    let (k1, k2) = (over(over(k1, c2).rotate_right(31), c1), over(over(k2, c1).rotate_right(33), c2));
    [k1.to_le_bytes(), k2.to_le_bytes()].concat().into()
}

fn directory(id: Bytes, len: usize) -> Entry {
    let names = Vec::from_iter((0..len).map(|number| format!("{number}-{}", hex::encode(&id))));
    let entry = |name| DirectoryEntry { name, entry_type: EntryType::File, target: &[1; 20], perms: 420.into() };
    let entries = names.iter().map(String::as_bytes).map(entry).collect();
    Arc::new(Object::from(Directory { entries, id, raw_manifest: None }).in_name_order())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cassandra_scans_have_no_gap() {
    let keyspace = Keyspace::new().await;
    let tokens = [i64::MIN + 1, -1, 0, i64::MAX, i64::MIN];
    let ids = tokens.into_iter().flat_map(|token| (1..7).map(move |variant| key_with_token(token, variant)));
    let added = Vec::from_iter(ids.map(|id| directory(id, 3)));
    keyspace.storage.add(&added).await.unwrap();
    assert_eq!(keyspace.number("SELECT count(*) FROM directory WHERE token(id) = 0").await, 6);
    let orphan = hex::encode(key_with_token(0, 99));
    keyspace.cql(&format!("INSERT INTO directory_entry (directory_id, name) VALUES (0x{orphan}, 0x01)")).await;
    let all = Vec::from_iter(keyspace.scan(ObjectType::Directory, Range::ALL, None).await.into_iter().flatten());
    assert!(all.len() == 30 && added.iter().all(|it| all.contains(it)));
    for (at, object) in all.iter().enumerate() {
        let place = [1, (1 << 63) - 1, 1 << 63, u64::MAX, u64::MAX][at / 6];
        let after = format!("{place:016x}:{}", hex::encode(object.id().unwrap()));
        let rest = keyspace.scan(ObjectType::Directory, Range::ALL, Some(after)).await;
        assert_eq!(Vec::from_iter(rest.into_iter().flatten()), all[at + 1..]);
    }
    for (place, count) in [(0, 0), (1, 6), (2, 0), (1 << 63, 6), (u64::MAX, 12)] {
        assert_eq!(keyspace.scan(ObjectType::Directory, Range { first: place, last: place }, None).await.len(), count);
    }
    for bad in ["", "x", "00:00", ":"] {
        assert_eq!(
            keyspace.reader.scan(ObjectType::Directory, Range::ALL, Some(bad)).await.err(),
            Some(Page::bad_position(bad))
        );
    }

    let large = Vec::from_iter((0..5).map(|number| directory(vec![number; 20].into(), 15_000)));
    keyspace.storage.add(&large).await.unwrap();
    assert!(keyspace.reader.scan(ObjectType::Directory, Range::ALL, None).await.unwrap().next.is_some());
    let all = Vec::from_iter(keyspace.scan(ObjectType::Directory, Range::ALL, None).await.into_iter().flatten());
    assert!(all.len() == 35 && large.iter().all(|it| all.contains(it)));

    use ObjectType::*;
    for object_type in [OriginVisit, OriginVisitStatus, Content, MetadataFetcher, RawExtrinsicMetadata, ExtId] {
        let model = batch(object_type, "wide", 0..1).remove(0);
        let sibling = |number: i64| {
            let mut object = Object::clone(&model);
            let (hash, date) =
                (Bytes::from(format!("{number:020}")), DateTime::from_timestamp(number % 700 - 300, 0).unwrap());
            match &mut object {
                Object::OriginVisit(it) => it.visit = Some((number + 1).into()),
                Object::OriginVisitStatus(it) => (it.visit, it.date) = ((number / 700).into(), date),
                Object::Content(it) => it.sha1_git = hash,
                Object::MetadataFetcher(it) => it.version = number.to_string().into(),
                Object::RawExtrinsicMetadata(it) => (it.id, it.discovery_date) = (hash, date),
                Object::ExtId(it) => it.extid_version = (number - 2000).into(),
                _ => unreachable!(),
            }
            Arc::new(keyspace.reader.kept(object))
        };
        let added = Vec::from_iter((0..2500).map(sibling));
        assert_eq!(keyspace.storage.add(&added).await, Ok(vec![]));
        let all = keyspace.scan(object_type, Range::ALL, None).await;
        let keys = BTreeSet::from_iter(all.iter().flatten().map(Object::key));
        assert!(all.len() == 2500 && keys == added.iter().map(|it| it.key()).collect(), "{object_type} {}", all.len());
        let got = keyspace.reader.get(&added).await.unwrap();
        assert!(got.iter().zip(&added).all(|(got, sent)| got.as_ref().unwrap().as_ref().unwrap() == &**sent));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cassandra_damage_is_shown_and_mended() {
    use ObjectType::*;
    let keyspace = Keyspace::new().await;
    let rem = "INSERT INTO raw_extrinsic_metadata (target, authority_type, authority_url, discovery_date, id, fetcher_name, fetcher_version, format, metadata, origin, visit, path, snapshot)";
    let rest = "$ID, '$SEED', '1.0', 'json', 0x7b7d, '$URL', 1, 0x, '')";
    let moved = format!(
        "DELETE FROM raw_extrinsic_metadata WHERE target = '$SWHID';{rem} VALUES ('$SWHID', 'forge', '$URL', 5000, {rest}"
    );
    let far = format!(
        "DELETE FROM raw_extrinsic_metadata WHERE target = '$SWHID';{rem} VALUES ('bad', 'forge', '$URL', 5000, {rest};UPDATE raw_extrinsic_metadata_by_id SET target = 'bad' WHERE id = $ID"
    );
    let cases = [
        (
            Directory,
            "INSERT INTO directory_entry (directory_id, name) VALUES ($ID, 0x);INSERT INTO directory_entry (directory_id, name) VALUES ($ID, 0x01);INSERT INTO directory_entry (directory_id, name) VALUES ($ID, 0xff)",
            "broken entries",
        ),
        (Directory, "INSERT INTO directory_entry (directory_id, name) VALUES ($ID, 0x)", "broken entries"),
        (Directory, "DELETE FROM directory_entry WHERE directory_id = $ID AND name = 0x6e31", "entries"),
        (Directory, "UPDATE directory SET raw_manifest = 0x WHERE id = $ID", "raw_manifest"),
        (
            Revision,
            "UPDATE revision_parent SET parent_id = 0x01 WHERE id = $ID AND parent_rank IN (-1, -5, 2, 300)",
            "parents",
        ),
        (Revision, "UPDATE revision SET author.email = 0x01 WHERE id = $ID", "author.email"),
        (Revision, "UPDATE revision SET author.fullname = null WHERE id = $ID", "broken author"),
        (Revision, "UPDATE revision SET date.timestamp = {seconds: 1, microseconds: -1} WHERE id = $ID", "broken date"),
        (Revision, "UPDATE revision SET extra_headers = [[0x01]] WHERE id = $ID", "broken extra_headers"),
        (Release, "UPDATE release SET target_type = 'x' WHERE id = $ID", "broken target_type"),
        (
            Snapshot,
            "UPDATE snapshot_branch SET target = 0x01 WHERE snapshot_id = $ID AND name = 0x676f6e65",
            "broken branches",
        ),
        (Content, "DELETE FROM content_by_sha1 WHERE sha1 = $OWN", "broken sha1"),
        (SkippedContent, "DELETE FROM skipped_content_by_sha1_git WHERE sha1_git = $OWN", "broken sha1_git"),
        (ExtId, "DELETE FROM extid_by_target WHERE target_type = 'rev' AND target = $OWN", "broken target"),
        (
            OriginVisit,
            "UPDATE origin_visit SET date = 999999999999999999 WHERE origin = '$URL' AND visit = 1",
            "broken date",
        ),
        (Origin, "UPDATE origin SET url = 'x', next_visit_id = 77 WHERE sha1 = $ID", "url id"),
        (RawExtrinsicMetadata, "DELETE FROM raw_extrinsic_metadata_by_id WHERE id = $ID", "broken id"),
        (RawExtrinsicMetadata, "UPDATE raw_extrinsic_metadata_by_id SET target = '' WHERE id = $ID", "broken id"),
        (RawExtrinsicMetadata, "DELETE FROM raw_extrinsic_metadata WHERE target = '$SWHID'", "missing"),
        (RawExtrinsicMetadata, &moved, "discovery_date"),
        (RawExtrinsicMetadata, &far, "broken target"),
    ];
    let mut wrong = Vec::new();
    for (number, (object_type, cql, expected)) in cases.into_iter().enumerate() {
        let objects = batch(object_type, "damage", number..number + 1);
        keyspace.storage.add(&objects).await.unwrap();
        // A conditional write has the server's timestamp.
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        let seed = format!("damage/{object_type}/{number}");
        let own = hex::encode(replay_model::Origin::id_of(&seed));
        let cql = cql
            .replace("$ID", &format!("0x{}", objects[0].id().map(hex::encode).unwrap_or_default()))
            .replace("$OWN", &format!("0x{own}"))
            .replace("$SWHID", &format!("swh:1:rev:{own}"))
            .replace("$URL", &format!("https://example.org/{seed}"))
            .replace("$SEED", &seed);
        keyspace.cql(&cql).await;
        let before = keyspace.state(&objects[0]).await;
        keyspace.scan(object_type, Range::ALL, None).await;
        assert_eq!(keyspace.reader.replace(&objects).await, Ok(vec![]), "{cql}");
        let after = keyspace.state(&objects[0]).await;
        if (&*before, &*after) != (expected, "") {
            wrong.push((cql, before, after));
        }
    }
    assert_eq!(wrong, []);
    assert_eq!(keyspace.number("SELECT count(*) FROM raw_extrinsic_metadata").await, 5);
    assert_eq!(keyspace.number("SELECT CAST(max(next_visit_id) AS bigint) FROM origin").await, 77);
}
