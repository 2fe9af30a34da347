//! What is left of an object once it has been through the server, whichever backend that has.

use bytes::Bytes;
use replay_model::{DateTime, Object, Person, SkippedContent};

pub(super) fn kept(mut object: Object) -> Object {
    match &mut object {
        Object::OriginVisit(it) => it.date = in_milliseconds(it.date),
        Object::OriginVisitStatus(it) => it.date = in_milliseconds(it.date),
        Object::Content(it) => (it.data, it.ctime) = (None, it.ctime.map(in_milliseconds)),
        Object::SkippedContent(it) => {
            (it.origin, it.ctime) = (None, None);
            if findable_hash(it).is_none() {
                (it.length, it.reason) = ((-1).into(), "".into());
            }
        }
        Object::Revision(it) => it.author.iter_mut().chain(&mut it.committer).for_each(normalise),
        Object::Release(it) => {
            it.metadata = None;
            it.author.iter_mut().for_each(normalise);
        }
        Object::MetadataAuthority(it) => it.metadata = None,
        Object::MetadataFetcher(it) => it.metadata = None,
        Object::RawExtrinsicMetadata(it) => {
            (it.authority.metadata, it.fetcher.metadata) = (None, None);
            it.origin.take_if(|url| url.is_empty());
            it.path.take_if(|path| path.is_empty());
        }
        Object::ExtId(it) => (it.payload_type, it.payload) = (None, None),
        Object::Origin(_) | Object::Directory(_) | Object::Snapshot(_) => {}
    }
    with_the_servers_id(object)
}

/// The server computes these ids for each reply.
fn with_the_servers_id(mut object: Object) -> Object {
    let is_computed = matches!(object, Object::Origin(_) | Object::RawExtrinsicMetadata(_) | Object::ExtId(_));
    if is_computed && let Ok(Some(id)) = object.computed_id() {
        let id = Bytes::copy_from_slice(&id);
        match &mut object {
            Object::Origin(it) => it.id = id,
            Object::RawExtrinsicMetadata(it) => it.id = id,
            Object::ExtId(it) => it.id = id,
            _ => {}
        }
    }
    object
}

/// Toward 1970, as on Cassandra.
fn in_milliseconds(date: DateTime) -> DateTime {
    DateTime::from_timestamp_millis(date.timestamp_micros() / 1000).unwrap_or(date)
}

/// The server finds a skipped content only by a hash, and on PostgreSQL `blake2s256` is no part of its key.
pub(super) fn findable_hash(content: &SkippedContent) -> Option<(&'static str, &Bytes)> {
    let hashes = [("sha1_git", &content.sha1_git), ("sha1", &content.sha1), ("sha256", &content.sha256)];
    hashes.into_iter().find_map(|(name, hash)| Some((name, hash.as_ref().filter(|hash| !hash.is_empty())?)))
}

/// On PostgreSQL, a person without a name and an email comes back with derived ones. On Cassandra it does not.
fn normalise(person: &mut Person) {
    if person.may_be_a_hash() {
        drop_derived(person);
    } else if person.name.is_none() && person.email.is_none() {
        (person.name, person.email) = derived(&person.fullname);
    }
}

/// Takes from anonymised persons the names that the server has cut out of their hashes.
pub(super) fn without_false_names(object: &mut Object) {
    if !object.persons_mut().any(|person| person.may_be_a_hash()) {
        return;
    }
    // A real name of 32 bytes in another encoding is told from a hash by being part of the id.
    let matches_id =
        matches!((object.id(), object.computed_id()), (Some(id), Ok(Some(computed))) if id[..] == computed);
    let raw_manifest = match &*object {
        Object::Revision(it) => it.raw_manifest.clone(),
        Object::Release(it) => it.raw_manifest.clone(),
        _ => None,
    };
    for person in object.persons_mut().filter(|person| person.may_be_a_hash()) {
        let is_in = |manifest: &Bytes| manifest.windows(person.fullname.len()).any(|part| part == &person.fullname[..]);
        if !raw_manifest.as_ref().map_or(matches_id, is_in) {
            drop_derived(person);
        }
    }
}

fn drop_derived(person: &mut Person) {
    let (name, email) = derived(&person.fullname);
    if person.name == name && person.email == email {
        (person.name, person.email) = (None, None);
    }
}

/// The name and email that the server reads in `name <email>`.
fn derived(fullname: &Bytes) -> (Option<Bytes>, Option<Bytes>) {
    let part = |part: &[u8]| (!part.is_empty()).then(|| fullname.slice_ref(part));
    let Some(opening) = fullname.iter().position(|&byte| byte == b'<') else { return (part(fullname), None) };
    let (name, email) = (&fullname[..opening], &fullname[opening + 1..]);
    // Python counts the vertical tab as white space.
    let is_not_space = |byte: &u8| !byte.is_ascii_whitespace() && *byte != 0x0b;
    let ends = name.iter().position(is_not_space).zip(name.iter().rposition(is_not_space));
    let closing = email.iter().rposition(|&byte| byte == b'>').unwrap_or(email.len());
    (ends.and_then(|(first, last)| part(&name[first..=last])), part(&email[..closing]))
}
