//! The rules of the journal's format that no vector shows, and our limits.

#![cfg(test)]

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use replay_model::ObjectType::{MetadataFetcher, OriginVisit, OriginVisitStatus};
use replay_model::*;
use sha1::Digest;

/// Encoded msgpack, put together without the code under test.
type Raw = Vec<u8>;

const NIL: &[u8] = b"\xc0";

fn sized(marker: u8, len: usize, content: &[u8]) -> Raw {
    [&[marker][..], &(len as u32).to_be_bytes(), content].concat()
}

fn text(text: &str) -> Raw {
    sized(0xdb, text.len(), text.as_bytes())
}

fn bin(bytes: &[u8]) -> Raw {
    sized(0xc6, bytes.len(), bytes)
}

fn ext(code: i8, payload: &[u8]) -> Raw {
    sized(0xc9, payload.len(), &[&code.to_be_bytes()[..], payload].concat())
}

fn array(items: &[Raw]) -> Raw {
    sized(0xdd, items.len(), &items.concat())
}

fn map(pairs: &[(Raw, Raw)]) -> Raw {
    sized(0xdf, pairs.len(), &pairs.iter().flat_map(|(key, value)| [&key[..], value]).collect::<Vec<_>>().concat())
}

fn record(fields: &[(&str, Raw)]) -> Raw {
    map(&Vec::from_iter(fields.iter().map(|(name, value)| (text(name), value.clone()))))
}

fn old_datetime(date: Raw) -> Raw {
    map(&[(bin(b"d"), date), (bin(b"swhtype"), text("datetime"))])
}

fn nested(levels: usize) -> Raw {
    [&vec![0x91; levels][..], NIL].concat()
}

fn entry(name: &[u8], entry_type: &str, perms: Raw) -> Raw {
    record(&[("perms", perms), ("target", bin(&[9; 20])), ("type", text(entry_type)), ("name", bin(name))])
}

fn decode(object_type: ObjectType, message: Raw) -> Result<Object, DecodeError> {
    Object::decode(object_type, &message.into())
}

fn directory(entries: &[Raw]) -> Result<Object, DecodeError> {
    decode(ObjectType::Directory, record(&[("entries", array(entries))]))
}

fn fetcher_with(value: Raw) -> Result<Object, DecodeError> {
    decode(
        MetadataFetcher,
        record(&[("name", text("n")), ("version", text("1")), ("metadata", record(&[("k", value)]))]),
    )
}

/// A status drops its metadata, whatever that holds.
fn status_with(metadata: Raw) -> Result<Object, DecodeError> {
    let fields = [
        ("origin", text("u")),
        ("visit", vec![1]),
        ("date", ext(-1, &[0; 4])),
        ("status", text("full")),
        ("snapshot", NIL.into()),
        ("metadata", metadata),
    ];
    decode(OriginVisitStatus, record(&fields))
}

fn verdict(outcome: &Result<Object, DecodeError>) -> &'static str {
    match outcome {
        Ok(_) => "ok",
        Err(DecodeError::Undecodable(_)) => "undecodable",
        Err(DecodeError::Malformed(_)) => "malformed",
        Err(DecodeError::BrokenRule(_)) => "broken rule",
    }
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[test]
fn each_fault_has_its_kind() {
    let origin = |fields: &[(&str, Raw)]| decode(ObjectType::Origin, record(fields));
    let entries =
        |first: Raw, last: Raw| decode(ObjectType::Directory, record(&[("entries", first), ("entries", last)]));
    let branches = |first, last| {
        decode(ObjectType::Snapshot, record(&[("branches", map(&[(bin(b"a"), first), (bin(b"a"), last)]))]))
    };
    let file = |name: &[u8]| entry(name, "file", vec![1]);
    let cases = [
        ("ok", origin(&[("url", vec![5]), ("url", text("u"))])),
        ("ok", entries(array(&[vec![5]]), array(&[]))),
        ("malformed", entries(array(&[]), NIL.into())),
        ("ok", branches(vec![5], NIL.into())),
        ("malformed", branches(NIL.into(), vec![5])),
        ("undecodable", origin(&[("unknown", vec![5]), ("url", vec![0xc1])])),
        ("undecodable", directory(&[file(b"a/b"), ext(3, b"")])),
        ("undecodable", decode(ObjectType::Origin, [NIL, NIL].concat())),
        ("undecodable", status_with(array(&[sized(0xdb, 1, b"\xff")]))),
        ("undecodable", status_with(map(&[(map(&[]), NIL.into())]))),
        ("undecodable", status_with(ext(-1, &(1_000_000_000_u64 << 34 | 59).to_be_bytes()))),
        ("undecodable", status_with(old_datetime(vec![5]))),
        ("undecodable", status_with(old_datetime(text("0001-01-01T00:00:00+01:00")))),
        ("undecodable", status_with(sized(0xdd, u32::MAX as usize, b""))),
        ("ok", status_with(nested(MAX_DEPTH - 1))),
        ("undecodable", status_with(nested(MAX_DEPTH))),
        ("undecodable", status_with(nested(1_000_000))),
        ("broken rule", fetcher_with(nested(Value::MAX_DEPTH))),
        ("broken rule", fetcher_with(sized(0xdd, Value::MAX_VALUES, &vec![0; Value::MAX_VALUES]))),
        ("malformed", directory(&[entry(b"a", "file", NIL.into())])),
        ("broken rule", directory(&[file(b"a"), file(b"a.b"), entry(b"a", "dir", vec![1])])),
    ];
    for (index, (expected, outcome)) in cases.iter().enumerate() {
        assert_eq!(verdict(outcome), *expected, "case {index}: {outcome:?}");
    }
}

#[test]
fn errors_name_the_place_and_tame_the_data() {
    let error = directory(&[entry(b"a", "file", vec![1]), entry(b"b", &format!("\x1b{}", "x".repeat(99)), vec![1])]);
    let expected = format!("entries[1]: entry.type: \"\\x1b{}\"... is none of: file, dir, rev", "x".repeat(63));
    assert_eq!(error.unwrap_err().to_string(), expected);
    assert_eq!(
        decode(ObjectType::Origin, b"\x81\xa3url\xc1".into()).unwrap_err().to_string(),
        "at byte 5: 0xc1 is no msgpack marker"
    );
}

#[test]
fn the_deepest_metadata_fits_on_a_small_stack() {
    let work = || {
        let levels = Value::MAX_DEPTH - 1;
        let object = fetcher_with([&b"\x81\x01".repeat(levels), NIL].concat()).unwrap();
        let mut encoded = Vec::new();
        object.clone().encode(&mut encoded);
        assert!(format!("{object:?}").len() > levels);
        assert_eq!(decode(MetadataFetcher, encoded), Ok(object));
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(work).unwrap().join().unwrap();
}

#[test]
fn free_values_merge_repeated_keys_and_read_old_datetimes() {
    let value = |raw: Raw| Value::decode(&raw.into(), 10).unwrap();
    let repeated = map(&[(vec![1], text("a")), (vec![2], text("b")), (ext(1, &[0, 1]), text("c"))]);
    assert_eq!(value(repeated), value(map(&[(vec![1], text("c")), (vec![2], text("b"))])));
    assert_eq!(value(old_datetime(text("1970-01-01T01:00:07+01:00"))), value(ext(-1, &[0, 0, 0, 7])));
    assert!(matches!(value(old_datetime(text("2020-01-01T00:00:00"))), Value::Map(_)));
    assert!(matches!(value(record(&[("swhtype", text("datetime")), ("d", text("x"))])), Value::Map(_)));
    assert!(Value::decode(&nested(11).into(), 10).is_err());
}

#[test]
fn a_kafka_key_holds_its_date_in_utc() {
    for (date, expected) in [
        ("2020-01-01T01:02:03.5+01:00", "2020-01-01 00:02:03.500000+00:00"),
        ("0987-01-01 00:00:00Z", "0987-01-01 00:00:00+00:00"),
    ] {
        let visit = decode(
            OriginVisit,
            record(&[("origin", text("u")), ("type", text("git")), ("date", old_datetime(text(date)))]),
        );
        let key = Value::decode(&visit.unwrap().kafka_key().into(), 1);
        assert_eq!(key, Value::decode(&record(&[("date", text(expected)), ("origin", text("u"))]).into(), 1));
    }
}

#[test]
fn the_keys_that_a_backend_stores_for_an_origin_its_visit_and_its_status_stay_the_same() {
    let date = old_datetime(text("1970-01-01T01:00:01+01:00"));
    let visit = [("origin", text("u")), ("visit", vec![7]), ("type", text("git")), ("date", date)];
    let status = [&visit[..], &[("status", text("full")), ("snapshot", NIL.to_vec())]].concat();
    for (object_type, message, expected) in [
        (ObjectType::Origin, record(&[("url", text("u"))]), &b"u"[..]),
        (OriginVisit, record(&visit), b"\xa1u\x07"),
        (OriginVisitStatus, record(&status), b"\xa1u\x07\xd6\xff\0\0\0\x01"),
    ] {
        assert_eq!(decode(object_type, message).unwrap().key().as_bytes(), expected);
    }
}

#[test]
fn offsets_are_read_as_minutes_or_as_zero() {
    for (bytes, minutes) in [
        ("+0200", 120),
        ("-0130", -90),
        ("+200", 120),
        ("+02", 120),
        ("+051800", 31080),
        ("-54608", -32768),
        ("+54608", 0),
        ("--700", 420),
        ("+ 1_0 5", 605),
        ("+01-5", 0),
        ("+\u{662}\u{660}\u{660}", 120),
        ("+0160", 0),
        ("", 0),
        ("+", 0),
        ("CET", 0),
        ("+99999999999999", 0),
    ] {
        assert_eq!(
            GitDate { seconds: 0, microseconds: 0, offset_bytes: bytes.into() }.offset_minutes(),
            minutes,
            "{bytes}"
        );
    }
}

#[test]
fn a_huge_int_is_kept_but_not_written_in_decimal() {
    let two_to_the = |bytes| Int::from_magnitude(true, &[&[1][..], &vec![0; bytes]].concat());
    assert_eq!(two_to_the(25).to_string(), "-1606938044258990275541962092341162602522202993782792835301376");
    assert!(two_to_the(Int::MAX_DECIMAL_BYTES).to_string().starts_with("-0x0100"));
    let target = text(&format!("swh:1:rev:{}", "0".repeat(40)));
    let fields =
        [("extid_type", text("t")), ("extid", bin(b"")), ("target", target), ("extid_version", ext(1, &[1; 1 << 16]))];
    assert_eq!(verdict(&decode(ObjectType::ExtId, record(&fields))), "broken rule");
}

#[test]
fn a_stream_item_is_framed_whatever_its_value_holds() {
    let item = array(&[text("origin"), array(&[ext(9, b"?"), sized(0xdb, 1, b"\xff"), nested(100_000)])]);
    assert_eq!(stream::split_item(&item), Ok(Some(stream::Item { type_name: 10..16, value: 16..item.len() })));
    for no_item in [text("origin"), array(&[bin(b"origin"), NIL.into()]), array(&[text("origin"), vec![0xc1]])] {
        assert!(stream::split_item(&no_item).is_err());
    }
}

#[test]
fn ints_keep_their_value() {
    let near_a_power_of_two = (0..127_u32, -2..=2_i128, any::<bool>());
    proptest!(seeded(), |((shift, step, negative) in near_a_power_of_two)| {
        let number = ((1_i128 << shift) + step) * if negative { -1 } else { 1 };
        let int = Int::from_magnitude(number < 0, &number.unsigned_abs().to_be_bytes());
        prop_assert_eq!((int.to_string(), int.to_i64()), (number.to_string(), i64::try_from(number).ok()));
        let mut encoded = Vec::new();
        Value::Int(int.clone()).encode(&mut encoded);
        prop_assert_eq!(Value::decode(&encoded.into(), 0), Ok(Value::Int(int)));
    });
}

#[test]
fn directories_hash_as_in_git_and_survive_a_round_trip() {
    let perms = prop_oneof![Just(0o100644_u64), Just(0o40000), Just(0), any::<u64>()];
    let entries =
        prop::collection::btree_map("[a.0]{0,6}", (prop::sample::select(&["file", "dir", "rev"]), perms), 0..300);
    let shuffled = entries.prop_map(Vec::from_iter).prop_shuffle();
    proptest!(Config { cases: 64, ..seeded() }, |(mut entries in shuffled)| {
        let raw = entries.iter().map(|(name, (kind, perms))| entry(name.as_bytes(), kind, ext(1, &perms.to_be_bytes())));
        let object = directory(&Vec::from_iter(raw)).unwrap();

        entries.sort_by_key(|(name, (kind, _))| format!("{name}{}", if *kind == "dir" { "/" } else { "" }));
        let body: String = entries.iter().map(|(name, (_, perms))| format!("{perms:o} {name}\0{}", "\t".repeat(20))).collect();
        let id = sha1::Sha1::digest(format!("tree {}\0{body}", body.len()));
        prop_assert_eq!(object.id(), Some(&Bytes::copy_from_slice(&id)));

        let entries = &object.as_directory().unwrap().entries;
        prop_assert_eq!(&entries.iter().collect::<Entries>(), entries);
        let mut encoded = Vec::new();
        object.encode(&mut encoded);
        prop_assert_eq!(decode(ObjectType::Directory, encoded), Ok(object));
    });
}
