//! Any message is an object or an error, and an object's canonical form decodes to the same object.
#![no_main]

use bytes::Bytes;
use replay_model::{DecodeError, Object, ObjectType, Value};

fn canonical(object: &Object) -> Bytes {
    let mut out = Vec::new();
    object.encode(&mut out);
    out.into()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The first byte chooses the type.
    let Some((choice, message)) = input.split_first() else { return };
    let object_type = ObjectType::ALL[usize::from(*choice) % ObjectType::ALL.len()];
    let message = Bytes::copy_from_slice(message);
    let is_msgpack = Value::decode(&message, Value::MAX_DEPTH).is_ok();
    let object = match Object::decode(object_type, &message) {
        Ok(object) => object,
        Err(error) => return assert!(!(is_msgpack && matches!(error, DecodeError::Undecodable(_))), "{error}"),
    };
    let encoded = canonical(&object);
    let again = Object::decode(object_type, &encoded).unwrap();
    assert_eq!(canonical(&again), encoded);
    assert_eq!((again.computed_id(), again.key()), (object.computed_id(), object.key()));
    assert_eq!(again.kafka_key(), object.kafka_key());
    assert_eq!(again.is_anonymised(), object.is_anonymised());
    assert_eq!(again.references(&mut Vec::new()), object.references(&mut Vec::new()));
});
