//! Whether what is stored is the journal's object. Pure.
//!
//! Of two objects with one key, a storage keeps one, and so it may with two persons of one `fullname`. A difference that no id
//! proves wrong is therefore noted as a [`Fingerprint`] of what is stored. It is damage if no other message has that.

use std::sync::Arc;

use replay_model::{ByteString, Int, Object, ObjectType, Person};
use replay_storage::{Entry, Reader, Stored};

/// The hash of a stored object, of a person, or of a visit's type.
pub(super) type Fingerprint = u128;

pub(super) struct Comparer {
    /// The storage's, and that of a storage which is the journal. What either drops is not compared.
    pub readers: Vec<Arc<dyn Reader>>,
    pub shares_persons: bool,
    /// Whether the journal has people's names.
    pub privileged: bool,
}

#[derive(Debug)]
pub(in crate::jobs::verify) struct Difference {
    /// What a repair stores.
    pub wanted: Entry,
    pub fields: Vec<String>,
    /// Why the row makes no object.
    pub problem: Option<String>,
    /// If there is none, it is surely damage.
    pub(super) fingerprints: Vec<Fingerprint>,
}

impl Difference {
    pub(in crate::jobs::verify) fn is_certain(&self) -> bool {
        self.fingerprints.is_empty()
    }
}

impl Comparer {
    /// `None` if it is right. A status's `sent` has its visit's type by now, if that is known.
    pub(super) fn compare(&self, sent: &Entry, stored: Stored) -> Option<Difference> {
        let stored = match stored {
            Ok(stored) if stored == **sent => return None,
            Ok(stored) => stored,
            Err(row) => {
                let (fields, problem) = (vec![row.field], Some(row.problem));
                return Some(Difference { wanted: sent.clone(), fields, problem, fingerprints: Vec::new() });
            }
        };
        let wanted = with_what_only_the_storage_knows(sent, &stored);
        let (right, found) = (self.comparable(Object::clone(&wanted)), self.comparable(stored.clone()));
        let fields = right.differences(&found);
        if fields.is_empty() {
            return None;
        }
        let fingerprints = match (wanted.hashes_to_its_id(), stored.hashes_to_its_id()) {
            (Some(false), Some(true)) => return None,
            (Some(true), Some(false)) => Vec::new(),
            _ => {
                let matched = self.fingerprints_of(right);
                let fingerprints =
                    self.fingerprints_of(found).into_iter().filter(|fingerprint| !matched.contains(fingerprint));
                Vec::from_iter(fingerprints)
            }
        };
        Some(Difference { wanted, fields, problem: None, fingerprints })
    }

    /// Those that a message matches.
    pub(super) fn fingerprints_in(&self, sent: &Object) -> Vec<Fingerprint> {
        self.fingerprints_of(self.comparable(sent.clone()))
    }

    /// The types whose messages may match a fingerprint of an object of this one.
    pub(super) fn types_to_search(&self, object_type: ObjectType) -> Vec<ObjectType> {
        match object_type {
            ObjectType::OriginVisitStatus => vec![ObjectType::OriginVisit, object_type],
            _ if object_type.has_persons() && self.shares_persons => vec![ObjectType::Revision, ObjectType::Release],
            _ => vec![object_type],
        }
    }

    fn comparable(&self, object: Object) -> Object {
        self.readers.iter().fold(object, |object, reader| reader.kept(object)).in_name_order()
    }

    /// One for each part that a storage may have taken from another message, and one for the rest.
    fn fingerprints_of(&self, mut object: Object) -> Vec<Fingerprint> {
        let mut fingerprints = Vec::new();
        if !self.privileged {
            object = object.anonymised_once().unwrap_or(object);
        }
        for person in object.persons_mut().filter(|_| self.shares_persons) {
            let Person { fullname, name, email } = person;
            fingerprints.push(fingerprint(&[
                Some(b"person"),
                Some(fullname),
                name.take().as_deref(),
                email.take().as_deref(),
            ]));
        }
        match &mut object {
            Object::OriginVisit(it) => {
                fingerprints.extend(it.number().map(|n| type_fingerprint(&it.origin, n, &it.visit_type)))
            }
            Object::OriginVisitStatus(it) => {
                fingerprints.extend(it.visit_type.take().map(|name| type_fingerprint(&it.origin, &it.visit, &name)));
            }
            _ => {}
        }
        let mut encoded = Vec::new();
        object.encode_for_journal(&mut encoded);
        fingerprints.push(fingerprint(&[Some(object.object_type().name().as_bytes()), Some(&encoded)]));
        fingerprints
    }
}

fn type_fingerprint(origin: &ByteString, visit: &Int, name: &ByteString) -> Fingerprint {
    fingerprint(&["type", origin, &visit.to_string(), name].map(|part| Some(part.as_bytes())))
}

fn fingerprint(parts: &[Option<&[u8]>]) -> Fingerprint {
    let mut hasher = openssl::sha::Sha256::new();
    for part in parts {
        hasher.update(&part.map_or(usize::MAX, <[u8]>::len).to_le_bytes());
        hasher.update(part.unwrap_or_default());
    }
    Fingerprint::from_le_bytes(hasher.finish().as_chunks().0[0])
}

/// The names behind the journal's hashes, which no repair may lose; and the type of a status whose visit is unknown.
fn with_what_only_the_storage_knows(sent: &Entry, stored: &Object) -> Entry {
    let mut wanted = match (&**sent, stored) {
        (Object::OriginVisitStatus(status), Object::OriginVisitStatus(stored)) if status.visit_type.is_none() => {
            let visit_type = stored.visit_type.clone();
            return Entry::new(replay_model::OriginVisitStatus { visit_type, ..status.clone() }.into());
        }
        (sent, _) if sent.looks_anonymised() => sent.clone(),
        _ => return sent.clone(),
    };
    for person in wanted.persons_mut() {
        if let Some(named) = stored.persons().into_iter().flatten().find(|named| named.anonymised() == *person) {
            person.clone_from(named);
        }
    }
    Entry::new(wanted)
}

#[cfg(test)]
mod tests {
    use replay_model::{Release, ReleaseTargetType};

    use super::*;

    fn release(change: impl FnOnce(&mut Release)) -> Object {
        let author = Person { fullname: "A <a@b>".into(), name: Some("A".into()), email: Some("a@b".into()) };
        let release = Release {
            name: "v1".into(),
            message: None,
            target: Some(vec![1; 20].into()),
            target_type: ReleaseTargetType::Revision,
            synthetic: false,
            author: Some(author),
            date: None,
            id: Default::default(),
            metadata: None,
            raw_manifest: None,
        };
        let mut release = Object::from(release).with_id().unwrap().as_release().unwrap().clone();
        change(&mut release);
        release.into()
    }

    fn comparer(privileged: bool) -> Comparer {
        Comparer { readers: Vec::new(), shares_persons: true, privileged }
    }

    #[test]
    fn an_id_decides_where_it_can_and_else_another_message() {
        let (right, renamed) = (release(|_| {}), release(|it| it.name = "v2".into()));
        let other_email = release(|it| it.author.as_mut().unwrap().email = None);
        let compare = |sent: &Object, stored: &Object| comparer(true).compare(&sent.clone().into(), Ok(stored.clone()));

        assert!(compare(&renamed, &right).is_none());
        assert!(compare(&right, &renamed).unwrap().is_certain());
        assert!(compare(&right, &right.anonymised().unwrap()).unwrap().is_certain());
        let difference = compare(&right, &other_email).unwrap();
        assert_eq!((difference.fields, difference.fingerprints.len()), (vec!["author.email".to_owned()], 1));
        let another_release = release(|it| (it.name, it.author.as_mut().unwrap().email) = ("v3".into(), None));
        assert!(comparer(true).fingerprints_in(&another_release).contains(&difference.fingerprints[0]));
    }

    #[test]
    fn an_anonymised_journal_takes_no_name_away() {
        let (named, sent) = (release(|_| {}), Entry::new(release(|_| {}).anonymised().unwrap()));
        assert!(comparer(false).compare(&sent, Ok(named.clone())).is_none());
        let difference = comparer(false).compare(&sent, Ok(release(|it| it.synthetic = true))).unwrap();
        assert_eq!((&*difference.wanted, difference.fields), (&named, vec!["synthetic".to_owned()]));
    }
}
