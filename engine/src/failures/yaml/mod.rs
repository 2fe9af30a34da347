//! Journal values as the YAML 1.1 that Python reads and writes.

mod read;
mod scalar;
mod write;

pub(super) use read::fields;
pub(super) use write::{Error, to_string};

#[cfg(test)]
mod tests {
    use chrono::DateTime;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use replay_model::{Int, Value};

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let instant = |micros| Value::DateTime(DateTime::from_timestamp_micros(micros).unwrap());
        let scalar = prop_oneof![
            Just(Value::Nil),
            any::<bool>().prop_map(Value::Bool),
            (any::<bool>(), vec(any::<u8>(), 0..12))
                .prop_map(|(negative, magnitude)| Value::Int(Int::from_magnitude(negative, &magnitude))),
            any::<f64>().prop_map(Value::Float),
            "(?s).{0,8}|[yesnoul]{1,4}|[-0-9:.e=<~ \n\u{85}\u{feff}]{0,5}".prop_map(|text| Value::Str(text.into())),
            vec(any::<u8>(), 0..90).prop_map(|bytes| Value::Bin(bytes.into())),
            (-62_135_596_800_000_000_i64..253_402_300_800_000_000).prop_map(instant),
        ];
        scalar.clone().prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                vec(inner.clone(), 0..4).prop_map(Value::Array),
                vec((scalar.clone(), inner), 0..4).prop_map(Value::Map)
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_written_is_read_back(value in values()) {
            let text = to_string(&Value::Map(vec![(Value::Str("obj".into()), value.clone())])).unwrap();
            prop_assert_eq!(fields(&text, None), Ok(vec![("obj".into(), value)]), "{}", text);
        }
    }
}
