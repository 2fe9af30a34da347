//! Whether what is stored is the journal's object. Pure.
//!
//! Of two objects with one key, a storage keeps one, and so it may with two persons of one `fullname`. A difference that no id
//! proves wrong is therefore noted as a [`Fingerprint`] of what is stored. It is damage if no other message has that.

use std::sync::Arc;

use replay_model::{ByteString, Int, Object, ObjectType, OriginVisitStatus, Person};
use replay_storage::{BrokenRow, Entry, Reader, Stored, implied_by};

/// The hash of a stored object, of a person, or of a visit's type.
pub(super) type Fingerprint = u128;

const NEEDS_NAMES: &str = "the storage may have the names of its people, and the journal has only hashes: \
    repair it with `privileged: true`";

pub(super) struct Comparer {
    /// The storage's, and that of a storage which is the journal. What either drops is not compared.
    pub readers: Vec<Arc<dyn Reader>>,
    pub shares_persons: bool,
    /// Whether the journal is a storage that does. It then does not know each object's own names and emails.
    pub source_shares_persons: bool,
}

#[derive(Debug)]
pub(in crate::jobs::verify) struct Difference {
    /// What a repair stores.
    pub wanted: Entry,
    pub fields: Vec<String>,
    /// Why the row makes no object.
    pub problem: Option<String>,
    /// Why a repair must leave it as it is.
    pub obstacle: Option<&'static str>,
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
            Err(BrokenRow { field, problem, persons, .. }) => {
                let wanted = with_stored_names(sent, &persons);
                let may_be_named = persons.is_empty() || persons.iter().any(|it| !it.may_be_a_hash());
                let obstacle = (may_be_named && keeps_a_hash(sent, &wanted, &persons)).then_some(NEEDS_NAMES);
                let (fields, problem) = (vec![field], Some(problem));
                return Some(Difference { wanted, fields, problem, obstacle, fingerprints: Vec::new() });
            }
        };
        let persons = Vec::from_iter(stored.persons().into_iter().flatten().cloned());
        let wanted = self.with_what_only_the_storage_knows(with_stored_names(sent, &persons), &stored);
        let (right, found) = (self.comparable(Object::clone(&wanted)), self.comparable(stored.clone()));
        let fields = right.differences(&found);
        if fields.is_empty() {
            return None;
        }
        let fingerprints = match (wanted.hashes_to_its_id(), stored.hashes_to_its_id()) {
            (Some(false), Some(true)) => return None,
            (Some(true), Some(false)) => Vec::new(),
            _ => {
                let [right, mut found] = [right, found].map(|object| match has_only_hashes(sent) {
                    true => self.fingerprints_of(object.anonymised_once().unwrap_or(object)),
                    false => self.fingerprints_of(object),
                });
                found.retain(|fingerprint| !right.contains(fingerprint));
                // The author and the committer have one `fullname`, and share the name and email of either.
                if found.is_empty() && fields.iter().all(|it| it.ends_with(".name") || it.ends_with(".email")) {
                    return None;
                }
                found
            }
        };
        let is_named = persons.iter().any(|it| !it.may_be_a_hash());
        let obstacle = (is_named && keeps_a_hash(sent, &wanted, &persons)).then_some(NEEDS_NAMES);
        Some(Difference { wanted, fields, problem: None, obstacle, fingerprints })
    }

    /// Those that a message matches.
    pub(super) fn fingerprints_in(&self, sent: &Object) -> Vec<Fingerprint> {
        let objects = implied_by(sent).unwrap_or_default().into_iter().chain([sent.clone()]);
        objects.flat_map(|object| self.fingerprints_of(self.comparable(object))).collect()
    }

    /// The types whose messages may match a fingerprint of an object of this one.
    pub(super) fn types_to_search(&self, object_type: ObjectType) -> Vec<ObjectType> {
        match object_type {
            ObjectType::OriginVisitStatus => vec![ObjectType::OriginVisit, object_type],
            ObjectType::MetadataAuthority | ObjectType::MetadataFetcher => {
                vec![ObjectType::RawExtrinsicMetadata, object_type]
            }
            _ if object_type.has_persons() && self.shares_persons => vec![ObjectType::Revision, ObjectType::Release],
            _ => vec![object_type],
        }
    }

    /// The type of a status whose visit is unknown, and how a `fullname` splits if the source cannot say.
    fn with_what_only_the_storage_knows(&self, sent: Entry, stored: &Object) -> Entry {
        match (&*sent, stored) {
            (Object::OriginVisitStatus(status), Object::OriginVisitStatus(stored)) if status.visit_type.is_none() => {
                Entry::new(OriginVisitStatus { visit_type: stored.visit_type.clone(), ..status.clone() }.into())
            }
            _ if self.source_shares_persons && sent.object_type().has_persons() => {
                let mut wanted = Object::clone(&sent);
                for (person, stored) in wanted.persons_mut().zip(stored.persons().into_iter().flatten()) {
                    if person.fullname == stored.fullname && is_split_from_its_fullname(stored) {
                        person.clone_from(stored);
                    }
                }
                Entry::new(wanted)
            }
            _ => sent,
        }
    }

    fn comparable(&self, object: Object) -> Object {
        self.readers.iter().fold(object, |object, reader| reader.kept(object)).in_name_order()
    }

    /// One for each part that a storage may have taken from another message, and one for the rest.
    fn fingerprints_of(&self, mut object: Object) -> Vec<Fingerprint> {
        let mut fingerprints = Vec::new();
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

fn has_only_hashes(object: &Object) -> bool {
    object.looks_anonymised() && object.persons().into_iter().flatten().all(Person::may_be_a_hash)
}

/// The names behind the journal's hashes, which no repair may lose.
fn with_stored_names(sent: &Entry, stored: &[Person]) -> Entry {
    if !has_only_hashes(sent) {
        return sent.clone();
    }
    let mut wanted = Object::clone(sent);
    for (place, person) in wanted.persons_mut().enumerate() {
        let mut candidates = stored.get(place).into_iter().chain(stored);
        if let Some(named) = candidates.find(|named| named.anonymised() == *person) {
            person.clone_from(named);
        }
    }
    Entry::new(wanted)
}

/// Whether a repair would store one of the journal's hashes that is not stored yet.
fn keeps_a_hash(sent: &Object, wanted: &Object, stored: &[Person]) -> bool {
    let is_new = |person: &Person| !stored.iter().any(|it| it.fullname == person.fullname);
    has_only_hashes(sent) && wanted.persons().into_iter().flatten().any(is_new)
}

fn is_split_from_its_fullname(Person { fullname, name, email }: &Person) -> bool {
    let is_part = |part: &[u8]| part.is_empty() || fullname.windows(part.len()).any(|it| it == part);
    name.iter().chain(email).all(|part| is_part(part))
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

    fn comparer() -> Comparer {
        Comparer { readers: Vec::new(), shares_persons: true, source_shares_persons: false }
    }

    #[test]
    fn an_id_decides_where_it_can_and_else_another_message() {
        let (right, renamed) = (release(|_| {}), release(|it| it.name = "v2".into()));
        let other_email = release(|it| it.author.as_mut().unwrap().email = None);
        let compare = |sent: &Object, stored: &Object| comparer().compare(&sent.clone().into(), Ok(stored.clone()));

        assert!(compare(&renamed, &right).is_none());
        assert!(compare(&right, &renamed).unwrap().is_certain());
        assert!(compare(&right, &right.anonymised().unwrap()).unwrap().is_certain());
        let difference = compare(&right, &other_email).unwrap();
        assert_eq!((difference.fields, difference.fingerprints.len()), (vec!["author.email".to_owned()], 1));
        let another_release = release(|it| (it.name, it.author.as_mut().unwrap().email) = ("v3".into(), None));
        assert!(comparer().fingerprints_in(&another_release).contains(&difference.fingerprints[0]));
    }

    #[test]
    fn an_anonymised_journal_takes_no_name_away() {
        let (named, sent) = (release(|_| {}), Entry::new(release(|_| {}).anonymised().unwrap()));
        assert!(comparer().compare(&sent, Ok(named.clone())).is_none());
        let difference = comparer().compare(&sent, Ok(release(|it| it.synthetic = true))).unwrap();
        assert_eq!((&*difference.wanted, difference.fields), (&named, vec!["synthetic".to_owned()]));
    }

    #[test]
    fn a_broken_row_is_repaired_with_its_names_or_not_at_all() {
        let (named, sent) = (release(|_| {}), Entry::new(release(|_| {}).anonymised().unwrap()));
        let repair = |persons: &[&Object]| {
            let persons = persons.iter().flat_map(|it| it.persons()).flatten().cloned().collect();
            let row = BrokenRow { persons, ..BrokenRow::new("target", "it is null", Vec::new()) };
            let difference = comparer().compare(&sent, Err(row)).unwrap();
            difference.obstacle.is_none().then(|| Object::clone(&difference.wanted))
        };
        assert_eq!(repair(&[&named]).as_ref(), Some(&named));
        assert_eq!(repair(&[&sent]).as_ref(), Some(&*sent));
        assert_eq!(repair(&[]), None);
        let misspelt = release(|it| it.author.as_mut().unwrap().fullname = "A <a@c>".into());
        assert_eq!(repair(&[&misspelt]), None);
        assert_eq!(comparer().compare(&sent, Ok(misspelt)).unwrap().obstacle, Some(NEEDS_NAMES));
    }

    #[test]
    fn a_source_that_shares_persons_allows_another_split_of_a_fullname() {
        let comparer = Comparer { source_shares_persons: true, ..comparer() };
        let with_email = |email: &'static str| Ok(release(|it| it.author.as_mut().unwrap().email = Some(email.into())));
        assert!(comparer.compare(&release(|_| {}).into(), with_email("<a@b>")).is_none());
        assert!(comparer.compare(&release(|_| {}).into(), with_email("c@d")).is_some());
    }
}
