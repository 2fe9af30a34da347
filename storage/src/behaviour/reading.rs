//! What the `Reader` trait promises.

use std::collections::HashMap;

use replay_model::{Key, Object, ObjectType, Person};

use super::objects::{self, batch, entry};
use crate::{Ability, Access, Entry, Page, Range, Reader, Storage, Stored, implied_by};

fn types_for(reader: &dyn Reader, ability: Ability) -> impl Iterator<Item = ObjectType> {
    ObjectType::ALL.into_iter().filter(move |object_type| reader.lacks(ability, *object_type).is_none())
}

fn differences(reader: &dyn Reader, sent: &Object, stored: &Stored) -> Vec<String> {
    let kept = |object: &Object| reader.kept(object.clone()).in_name_order();
    stored.as_ref().map_or_else(|row| vec![row.to_string()], |stored| kept(sent).differences(&kept(stored)))
}

async fn assert_holds(reader: &dyn Reader, objects: &[Entry]) {
    let stored = reader.get(objects).await.unwrap();
    assert_eq!(stored.len(), objects.len());
    for (sent, stored) in objects.iter().zip(stored) {
        let stored = stored.unwrap_or_else(|| panic!("{sent:?} is missing"));
        assert_eq!(differences(reader, sent, &stored), [""; 0], "{sent:?} came back as {stored:?}");
    }
}

pub(super) async fn what_is_added_comes_back(storage: &dyn Storage, reader: &dyn Reader) {
    assert_eq!(reader.check(Access::Read).await, Ok(()));
    assert_eq!(reader.get(&[]).await, Ok(vec![]));
    for object_type in types_for(reader, Ability::Get) {
        let objects = batch(object_type, "comes back", 0..4);
        assert_eq!(storage.add(&objects[1..]).await, Ok(vec![]));
        assert_holds(reader, &[3, 1, 2, 1].map(|index| objects[index].clone())).await;
        let found = reader.get(&objects[..2]).await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(Option::is_some)), [false, true], "{object_type}");
    }
    let large = [entry(objects::directory("comes back", 12_000))];
    assert_eq!(storage.add(&large).await, Ok(vec![]));
    assert_holds(reader, &large).await;
}

/// An earlier case has added them. Several have one key or one `fullname`, and then any of those may have stayed.
pub(super) async fn each_stored_vector_comes_back(storage: &dyn Storage, reader: &dyn Reader) {
    let mut vectors = objects::vectors();
    let implied = vectors.iter().flat_map(|(_, object)| implied_by(object).unwrap_or_default()).map(entry);
    let added = Vec::from_iter(implied.chain(vectors.iter().map(|(_, object)| object.clone())));
    vectors.retain(|(_, object)| reader.lacks(Ability::Get, object.object_type()).is_none());
    for (name, object) in &vectors {
        let asked = std::slice::from_ref(object);
        let stored = reader.get(asked).await.unwrap_or_else(|error| panic!("{name}: {error:?}")).remove(0);
        assert_eq!(stored.is_none(), storage.missing(asked).await.unwrap() == [0], "{name}");
        let Some(stored) = stored else { continue };
        let is_excused = |sent: &Object, field: &String| match sent {
            Object::OriginVisitStatus(status) => status.visit_type.is_none() && field == "type",
            _ => reader.shares_persons() && sent.object_type().has_persons() && is_name_or_email(field),
        };
        let matches = |sent: &Entry| differences(reader, sent, &stored).iter().all(|field| is_excused(sent, field));
        let mut of_its_type = added.iter().filter(|other| other.object_type() == object.object_type());
        assert!(of_its_type.any(matches), "{name}: {:?}", differences(reader, object, &stored));
    }
}

fn is_name_or_email(field: &str) -> bool {
    field.ends_with(".name") || field.ends_with(".email")
}

pub(super) async fn a_swhid_finds_its_object(storage: &dyn Storage, reader: &dyn Reader) {
    for object_type in types_for(reader, Ability::Find) {
        let objects = batch(object_type, "found", 0..2);
        let (Some(present), Some(absent)) = (objects[0].swhid(), objects[1].swhid()) else { continue };
        assert_eq!(storage.add(&objects[..1]).await, Ok(vec![]));
        let found = reader.find(present).await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|it| differences(reader, &objects[0], it).len())), [0], "{present}");
        assert_eq!(reader.find(absent).await, Ok(vec![]), "{absent}");
    }
}

async fn scan(reader: &dyn Reader, object_type: ObjectType, range: Range) -> Vec<(Key, Object)> {
    let (mut objects, mut after) = (Vec::new(), None);
    loop {
        let page = reader.scan(object_type, range, after.as_deref()).await.unwrap();
        assert!(page.objects.len() <= 2 * Page::OBJECTS && (0.0..=1.0).contains(&page.done), "{object_type}");
        objects.extend(page.objects.into_iter().map(Result::unwrap).map(|it| (reader.kept(it.clone()).key(), it)));
        if page.next.is_none() {
            return objects;
        }
        after = page.next;
    }
}

pub(super) async fn ranges_hold_each_object_once(storage: &dyn Storage, reader: &dyn Reader) {
    for object_type in types_for(reader, Ability::Scan) {
        let spans_pages = matches!(object_type, ObjectType::Revision | ObjectType::Origin);
        let added = batch(object_type, "scan", 0..if spans_pages { Page::OBJECTS + 100 } else { 40 });
        assert_eq!(storage.add(&added).await, Ok(vec![]));
        let whole = scan(reader, object_type, Range::ALL).await;
        let by_key: HashMap<Key, Object> = whole.iter().cloned().collect();
        assert_eq!(by_key.len(), whole.len(), "{object_type}: an object came twice");
        for sent in &added {
            let stored = by_key.get(&reader.kept(Object::clone(sent)).key()).unwrap_or_else(|| panic!("no {sent:?}"));
            assert_eq!(differences(reader, sent, &Ok(stored.clone())), [""; 0], "{object_type}");
        }

        let mut in_parts = Vec::new();
        for index in 0..3 {
            let part = scan(reader, object_type, Range::ALL.part(index, 3)).await;
            assert!(object_type != ObjectType::Revision || part.len() < whole.len(), "one part has every revision");
            in_parts.extend(part.into_iter().map(|(key, _)| key));
        }
        let mut keys = Vec::from_iter(by_key.into_keys());
        [&mut keys, &mut in_parts].into_iter().for_each(|keys| keys.sort());
        assert!(keys == in_parts, "{object_type}: {} in all, and {} in parts", keys.len(), in_parts.len());
    }
}

/// With its key, and other fields and parts. `None` for a type that is all key.
fn wrong(object: &Object) -> Option<Entry> {
    let (mut wrong, other) = (object.clone(), objects::hash("wrong", 20));
    let stranger = Some(Person { fullname: objects::hash("stranger", 32), name: None, email: None });
    match &mut wrong {
        Object::OriginVisit(it) => it.visit_type = "wrong".into(),
        Object::OriginVisitStatus(it) => it.snapshot = Some(other),
        Object::Content(it) => it.length = 12_345.into(),
        Object::SkippedContent(it) => it.reason = "wrong".into(),
        Object::Directory(it) => it.entries = objects::directory("wrong", it.entries.len() + 2).entries,
        Object::Revision(it) => {
            it.parents.insert(0, other.clone());
            it.extra_headers.push((other.clone(), other));
            it.author = stranger;
        }
        Object::Release(it) => (it.author, it.raw_manifest) = (stranger, Some(other)),
        Object::Snapshot(it) => it.branches.push((other, None)),
        Object::RawExtrinsicMetadata(it) => it.format = "wrong".into(),
        _ => return None,
    }
    Some(entry(wrong))
}

pub(super) async fn an_object_can_be_replaced(storage: &dyn Storage, reader: &dyn Reader) {
    for object_type in types_for(reader, Ability::Replace) {
        let right = batch(object_type, "replaced", 0..3);
        assert_eq!(reader.check(Access::Write).await, Ok(()));
        assert_eq!(storage.add(&right).await, Ok(vec![]));
        // The way there and the way back: one adds parts, and the other takes them away.
        for objects in [right[..2].iter().filter_map(|it| wrong(it)).collect(), right[..2].to_vec()] {
            assert_eq!(reader.replace(&objects).await, Ok(vec![]), "{object_type}");
            assert_holds(reader, &[&objects[..], &right[2..]].concat()).await;
        }
    }
}
