//! The tombstones seen so far, and which messages they withdraw. Pure.

use std::collections::HashMap;

use bytes::Bytes;
use chrono::DateTime;
use replay_kafka::Partition;
use replay_model::{Object, ObjectType, Value};

use crate::journal::withdrawn::Withdrawn;

pub struct MessagePosition<'a> {
    pub partition: &'a Partition,
    pub offset: i64,
    /// In milliseconds.
    pub time: Option<i64>,
}

#[derive(Default)]
pub struct Tombstones {
    /// By type and [`canonical`] key, the last one of each partition.
    marks: HashMap<ObjectType, HashMap<Vec<u8>, Vec<Tombstone>>>,
}

struct Tombstone {
    partition: Partition,
    offset: i64,
    time: Option<i64>,
    /// Whether a later message of its partition has its key.
    is_undone: bool,
}

impl Tombstones {
    pub fn note(&mut self, object_type: ObjectType, key: Option<&[u8]>, place: &MessagePosition) {
        let Some(key) = key else { return };
        let marks = self.marks.entry(object_type).or_default().entry(canonical(key)).or_default();
        marks.retain(|mark| mark.partition != *place.partition);
        marks.reserve_exact(1);
        marks.push(Tombstone {
            partition: place.partition.clone(),
            offset: place.offset,
            time: place.time,
            is_undone: false,
        });
    }

    /// Notes a message with a value.
    pub(super) fn note_write(&mut self, object_type: ObjectType, key: Option<&[u8]>, place: &MessagePosition) {
        let marks = self.marks.get_mut(&object_type).zip(key).and_then(|(marks, key)| marks.get_mut(&canonical(key)));
        for mark in marks.into_iter().flatten() {
            mark.is_undone |= mark.partition == *place.partition && mark.offset < place.offset;
        }
    }

    /// What they name, but for the objects that were written again.
    pub(super) fn standing(&self) -> Vec<(ObjectType, Withdrawn)> {
        let all = self.marks.iter().flat_map(|(object_type, marks)| marks.iter().map(|mark| (*object_type, mark)));
        let standing = all.filter(|(_, (_, marks))| marks.iter().any(|mark| !mark.is_undone));
        standing.map(|(object_type, (key, _))| (object_type, Withdrawn::of_key(object_type, key))).collect()
    }

    /// The places of those whose key is `wanted`.
    pub(super) fn find(&self, wanted: impl Fn(&Value) -> bool) -> Vec<(Partition, i64)> {
        let is_wanted = |key: &[u8]| Value::decode(&Bytes::copy_from_slice(key), 1).is_ok_and(|key| wanted(&key));
        let marks = self.marks.values().flatten().filter(|(key, _)| is_wanted(key)).flat_map(|(_, marks)| marks);
        marks.map(|mark| (mark.partition.clone(), mark.offset)).collect()
    }

    /// Whether a later tombstone has the message's key, or a key that its object has in another form.
    pub(crate) fn withdraw(
        &self,
        object_type: ObjectType,
        key: Option<&[u8]>,
        value: &Bytes,
        place: &MessagePosition,
    ) -> bool {
        let Some(marks) = self.marks.get(&object_type) else { return false };
        let (key, object) = (key.map(canonical), Object::decode(object_type, value).ok());
        let present_key = object.as_ref().map(|object| canonical(&object.kafka_key()));
        // Until mid-2025 a content's key was its sha1.
        let old_key = object.as_ref().and_then(Object::as_content).map(|it| encoded(&Value::Bin(it.sha1.clone())));
        let is_old = old_key.is_some() && key == old_key;
        let withdraws = |key: &Option<Vec<u8>>, has_newer_key_format: bool| {
            key.as_ref().and_then(|key| marks.get(key)).into_iter().flatten().any(|mark| {
                if mark.partition == *place.partition {
                    return mark.offset > place.offset;
                }
                // Only clocks order two partitions. In doubt, the object stays withdrawn.
                has_newer_key_format
                    || mark.time.zip(place.time).is_none_or(|(withdrawn, written)| withdrawn >= written)
            })
        };
        withdraws(&key, false) || withdraws(&present_key, is_old) || withdraws(&old_key, false)
    }
}

/// One form for the keys that writers spell differently: in the order of fields, in header widths, in a date's offset.
fn canonical(key: &[u8]) -> Vec<u8> {
    let Ok(mut key) = Value::decode(&Bytes::copy_from_slice(key), 1) else { return key.to_vec() };
    if let Value::Map(fields) = &mut key {
        for (name, value) in fields.iter_mut() {
            if let (Value::Str(name), Value::Str(text)) = (&*name, &*value)
                && name == "date"
                && let Ok(date) = DateTime::parse_from_rfc3339(text)
            {
                *value = Value::DateTime(date.to_utc());
            }
        }
        fields.sort_by_cached_key(|(name, _)| encoded(name));
    }
    encoded(&key)
}

fn encoded(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.encode(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(fields: &[(&str, Value)]) -> Vec<u8> {
        encoded(&Value::Map(fields.iter().map(|(name, value)| (Value::Str((*name).into()), value.clone())).collect()))
    }

    #[test]
    fn only_a_later_tombstone_withdraws_whichever_form_the_keys_have() {
        let hash = |byte: u8, length: usize| Value::Bin(vec![byte; length].into());
        let hashes = |last| {
            [("sha1", hash(1, 20)), ("sha1_git", hash(2, 20)), ("sha256", hash(3, 32)), ("blake2s256", hash(last, 32))]
        };
        let rest = [("length", Value::Int(1.into())), ("status", Value::Str("visible".into()))];
        let value = Bytes::from(map(&[&hashes(4)[..], &rest].concat()));
        let (new, twin, old) = (map(&hashes(4)), map(&hashes(5)), encoded(&hash(1, 20)));
        let partitions = [0, 1].map(|index| Partition { topic: "t".into(), index });
        let place =
            |index: usize, at: i64| MessagePosition { partition: &partitions[index], offset: at, time: Some(at) };
        for (row, (key, tombstone, tombstone_place, expected)) in [
            (Some(&new), &new, place(0, 6), true),
            (Some(&new), &new, place(0, 4), false),
            (Some(&new), &new, place(1, 5), true),
            (Some(&new), &new, place(1, 4), false),
            (None, &new, place(0, 6), true),
            (Some(&old), &new, place(1, 4), true),
            (Some(&new), &old, place(1, 6), true),
            (Some(&new), &old, place(1, 4), false),
            (Some(&old), &twin, place(1, 6), false),
        ]
        .into_iter()
        .enumerate()
        {
            let mut tombstones = Tombstones::default();
            tombstones.note(ObjectType::Content, Some(tombstone), &tombstone_place);
            let withdrawn = tombstones.withdraw(ObjectType::Content, key.map(Vec::as_slice), &value, &place(0, 5));
            assert_eq!(withdrawn, expected, "row {row}");
        }
    }

    #[test]
    fn a_date_in_a_key_is_an_instant() {
        let key = |date: &str| canonical(&map(&[("date", Value::Str(date.into()))]));
        assert_eq!(key("2020-01-01 02:00:00+02:00"), key("2020-01-01 00:00:00+00:00"));
        assert_ne!(key("2020-01-01 02:00:00+02:00"), key("2020-01-01 02:00:00+00:00"));
    }
}
