//! Every message of `tests/vectors/` gets the reference's verdict, id, canonical bytes and key.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use replay_model::{DecodeError, Object, ObjectType, Value, stream};

/// The reference drops these headers, and then finds the id wrong.
const KEPT_HEADERS: &str = "revision/legacy_headers_in_metadata";
/// Broken rules, on which the reference crashes only while it reports them.
const ID_IS_NO_BIN: [&str; 2] = ["origin/nil_id", "revision/hex_id"];
/// Their keys have a form or a UTC offset that the value does not tell.
const OTHER_KEY: [&str; 2] = ["content/legacy_key", "origin_visit/legacy_datetime"];

struct Vector {
    object_type: ObjectType,
    message: Bytes,
    fields: serde_json::Value,
}

impl Vector {
    fn text(&self, field: &str) -> &str {
        self.fields[field].as_str().unwrap_or_default()
    }

    fn decode(&self) -> Result<Object, DecodeError> {
        let object = Object::decode(self.object_type, &self.message)?;
        object.computed_id().and(Ok(object))
    }
}

#[cfg(test)]
fn vectors() -> Vec<Vector> {
    let lines =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/vectors/messages.jsonl")).unwrap();
    let vectors = lines.lines().filter_map(|line| {
        let fields: serde_json::Value = serde_json::from_str(line).unwrap();
        let message = hex::decode(fields["value_hex"].as_str()?).unwrap().into();
        Some(Vector {
            object_type: ObjectType::from_name(fields["object_type"].as_str().unwrap()).unwrap(),
            message,
            fields,
        })
    });
    vectors.collect()
}

fn encoded(object: &Object) -> Bytes {
    let mut out = Vec::new();
    object.encode(&mut out);
    out.into()
}

#[test]
fn every_vector_gets_its_verdict() {
    let vectors = vectors();
    assert!(vectors.len() > 250);
    for vector in vectors {
        let name = vector.text("name");
        let expected = match vector.text("expect") {
            _ if name == KEPT_HEADERS => "valid",
            "invalid" if vector.text("reference") == "reports" || ID_IS_NO_BIN.contains(&name) => "broken rule",
            "invalid" => "malformed",
            other => other,
        };
        let outcome = vector.decode();
        let verdict = match &outcome {
            Err(_) if name.contains("/quirk_") => continue,
            Err(DecodeError::Undecodable(_)) => "undecodable",
            Err(DecodeError::Malformed(_)) => "malformed",
            Err(DecodeError::BrokenRule(_)) => "broken rule",
            Ok(object) if object.id().map(hex::encode) == object.computed_id().unwrap().map(hex::encode) => "valid",
            Ok(_) => "mismatched_id",
        };
        assert_eq!(verdict, expected, "{name}: {outcome:?}");
    }
}

#[test]
fn every_object_gets_its_id_bytes_and_key() {
    for vector in vectors().iter().filter(|vector| vector.text("name") != KEPT_HEADERS) {
        let (name, Ok(object)) = (vector.text("name"), vector.decode()) else { continue };
        assert_eq!(object.computed_id().unwrap().map(hex::encode).unwrap_or_default(), vector.text("id_hex"), "{name}");
        assert_eq!(object.is_anonymised(), name.ends_with("/anonymised"), "{name}");
        if vector.text("expect") == "valid" {
            assert_eq!(hex::encode(encoded(&object)), vector.text("canonical_hex"), "{name}");
        }
        assert_eq!(hex::encode(object.kafka_key()) == vector.text("key_hex"), !OTHER_KEY.contains(&name), "{name}");
    }
}

#[test]
fn the_key_that_a_backend_stores_is_the_id_or_else_kafkas_key() {
    use ObjectType::{Origin, OriginVisit, OriginVisitStatus};
    for vector in vectors().iter().filter(|vector| vector.text("name").ends_with("/plain")) {
        let expected = match (vector.object_type, vector.text("id_hex")) {
            (Origin | OriginVisit | OriginVisitStatus, _) => continue, // `rules.rs` has these
            (_, "") => vector.text("key_hex"),
            (_, id) => id,
        };
        assert_eq!(hex::encode(vector.decode().unwrap().key().as_bytes()), expected, "{}", vector.text("name"));
    }
}

#[test]
fn a_message_cut_anywhere_is_undecodable_and_its_item_incomplete() {
    for vector in vectors().iter().filter(|vector| vector.text("name").ends_with("/plain")) {
        let mut item = Vec::new();
        stream::write_item_head(vector.object_type, &mut item);
        item.extend_from_slice(&vector.message);
        for len in 0..vector.message.len() {
            let outcome = Object::decode(vector.object_type, &vector.message.slice(..len));
            assert!(matches!(outcome, Err(DecodeError::Undecodable(_))), "{len}: {outcome:?}");
        }
        assert!((0..item.len()).all(|len| stream::split_item(&item[..len]) == Ok(None)));
        item.push(0x92);
        let parts = stream::split_item(&item).unwrap().unwrap();
        assert_eq!(&item[parts.type_name], vector.object_type.name().as_bytes());
        assert_eq!(item[parts.value], vector.message);
    }
}

#[test]
fn mutated_vectors_are_refused_or_survive_a_round_trip() {
    let vectors = vectors();
    let config = Config { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let edits = prop::collection::vec((any::<Index>(), any::<u8>(), 0..4_u8), 1..3);
    proptest!(config, |(vector in any::<Index>(), edits in edits)| {
        let vector = vector.get(&vectors);
        let mut message = vector.message.to_vec();
        for (place, byte, edit) in edits {
            match (place.index(message.len() + 1), edit) {
                (place, 0) if place < message.len() => drop(message.remove(place)),
                (place, 1 | 2) if place < message.len() => message[place] = byte,
                (place, _) => message.insert(place, byte),
            }
        }
        let message = Bytes::from(message);
        let outcome = Object::decode(vector.object_type, &message);
        let is_undecodable = matches!(Value::decode(&message, Value::MAX_DEPTH), Err(DecodeError::Undecodable(_)));
        prop_assert_eq!(matches!(outcome, Err(DecodeError::Undecodable(_))), is_undecodable);
        if let Ok(object) = outcome {
            let again = Object::decode(vector.object_type, &encoded(&object)).unwrap();
            prop_assert_eq!(encoded(&again), encoded(&object));
            prop_assert_eq!((again.key(), again.computed_id()), (object.key(), object.computed_id()));
        }
    });
}
