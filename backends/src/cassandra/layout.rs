//! The rows of each object type. Nothing here does I/O.

use bytes::Bytes;
use replay_model::{
    Content, Directory, ExtId, GitDate, Int, MetadataAuthority, MetadataFetcher, Object, Origin, OriginVisit,
    OriginVisitStatus, Person, RawExtrinsicMetadata, Release, Revision, SkippedContent, Snapshot,
};
use replay_storage::implied_by;

use super::row::{Cells, Row, check_key_length};
use super::tables::*;

/// Stands for a skipped content's unknown hash, as a key cannot be null.
pub(super) const NO_HASH: &[u8] = b"<null>";

/// Why the keyspace cannot hold an object.
pub(super) type Unfit = String;

pub(super) type Rows<'a> = Box<dyn Iterator<Item = Row> + Send + 'a>;

pub(super) struct Layout<'a> {
    /// The row that makes the object exist.
    pub(super) last: Row,
    /// Rows under the same partition key as `last`, made only when they are sent: there may be millions.
    pub(super) members: Rows<'a>,
    /// Rows in other partitions: indexes, and the authority and fetcher that the object implies.
    pub(super) elsewhere: Vec<Row>,
    /// The origin that the object is or implies, and the least that its `next_visit_id` must be.
    pub(super) origin: Option<(&'a str, i32)>,
}

impl<'a> Layout<'a> {
    pub(super) fn of(object: &'a Object) -> Result<Self, Unfit> {
        implied_by(object)?;
        match object {
            Object::Origin(origin) => Ok(Self::alone(origin_key(&origin.url))?.in_origin(&origin.url, 1)),
            Object::OriginVisit(it) => visit(it),
            Object::OriginVisitStatus(it) => status(it),
            Object::Content(it) => content(it),
            Object::SkippedContent(it) => skipped_content(it),
            Object::Directory(it) => directory(it),
            Object::Revision(it) => revision(it),
            Object::Release(it) => release(it),
            Object::Snapshot(it) => snapshot(it),
            Object::MetadataAuthority(it) => Self::alone(authority(it)),
            Object::MetadataFetcher(it) => Self::alone(fetcher(it)?),
            Object::RawExtrinsicMetadata(it) => metadata(it),
            Object::ExtId(it) => extid(it),
        }
    }

    fn alone(last: Row) -> Result<Self, Unfit> {
        Ok(Self { last: last.checked()?, members: Box::new(std::iter::empty()), elsewhere: Vec::new(), origin: None })
    }

    fn with_members(self, members: impl Iterator<Item = Row> + Send + 'a) -> Self {
        Self { members: Box::new(members), ..self }
    }

    fn after(self, rows: impl IntoIterator<Item = Row>) -> Result<Self, Unfit> {
        Ok(Self { elsewhere: rows.into_iter().map(Row::checked).collect::<Result<_, _>>()?, ..self })
    }

    fn in_origin(self, url: &'a str, next_visit: i32) -> Self {
        Self { origin: Some((url, next_visit)), ..self }
    }

    /// An index row, which leads from `key` to the partition of the last row.
    fn index(&self, key: Row) -> Row {
        key.with(self.last.token().value().to_be_bytes())
    }
}

pub(super) fn origin_key(url: &str) -> Row {
    Row::new(&ORIGIN).with(Origin::id_of(url))
}

pub(super) fn visit_key(url: &str, number: &Int) -> Result<Row, Unfit> {
    Row::new(&VISIT).with(url).with(fitted::<i64>("visit", number)?.to_be_bytes()).checked()
}

fn visit(visit: &OriginVisit) -> Result<Layout<'_>, Unfit> {
    let number = visit.required_number()?;
    let next = fitted::<i32>("visit", number)?.checked_add(1).ok_or("`visit` leaves no number for the next visit")?;
    let row = visit_key(&visit.origin, number)?.with_time(visit.date).with(&visit.visit_type);
    Ok(Layout::alone(row)?.in_origin(&visit.origin, next.max(1)))
}

fn status(status: &OriginVisitStatus) -> Result<Layout<'_>, Unfit> {
    let row = Row::new(&STATUS)
        .with(&status.origin)
        .with(fitted::<i64>("visit", &status.visit)?.to_be_bytes())
        .with_time(status.date)
        .with_optional(status.visit_type.as_ref())
        .with(status.status.name())
        .with_optional(status.snapshot.as_ref());
    Ok(Layout::alone(row.replacing())?.in_origin(&status.origin, 1))
}

fn content(content: &Content) -> Result<Layout<'_>, Unfit> {
    let Content { sha1, sha1_git, sha256, blake2s256, .. } = content;
    let layout = Layout::alone(
        [sha256, sha1, sha1_git, blake2s256]
            .into_iter()
            .fold(Row::new(&CONTENT), Row::with)
            .with(fitted::<i64>("length", &content.length)?.to_be_bytes())
            .with(content.status.name())
            .with_time(content.ctime.ok_or("the content has no `ctime`, which the keyspace's readers need")?),
    )?;
    let [by_sha256, others @ ..] = [
        (&CONTENT_BY_SHA256, sha256),
        (&CONTENT_BY_SHA1, sha1),
        (&CONTENT_BY_SHA1_GIT, sha1_git),
        (&CONTENT_BY_BLAKE2S256, blake2s256),
    ]
    .map(|(table, hash)| layout.index(Row::new(table).with(hash)));
    layout.with_members(std::iter::once(by_sha256)).after(others)
}

fn skipped_content(content: &SkippedContent) -> Result<Layout<'_>, Unfit> {
    // Readers look an empty hash up as an unknown one.
    let hashes = [&content.sha1, &content.sha1_git, &content.sha256, &content.blake2s256]
        .map(|hash| hash.as_deref().filter(|hash| !hash.is_empty()).unwrap_or(NO_HASH));
    let layout = Layout::alone(
        (hashes.into_iter().fold(Row::new(&SKIPPED), Row::with))
            .with(fitted::<i64>("length", &content.length)?.to_be_bytes())
            .with("absent")
            .with_time(chrono::Utc::now())
            .with(&content.reason)
            .with_optional(content.origin.as_ref()),
    )?;
    let tables = [&SKIPPED_BY_SHA1, &SKIPPED_BY_SHA1_GIT, &SKIPPED_BY_SHA256, &SKIPPED_BY_BLAKE2S256];
    let indexes: Vec<Row> =
        tables.into_iter().zip(hashes).map(|(table, hash)| layout.index(Row::new(table).with(hash))).collect();
    layout.after(indexes)
}

fn directory(directory: &Directory) -> Result<Layout<'_>, Unfit> {
    for entry in directory.entries.iter() {
        check_member_name(&DIRECTORY_ENTRY, entry.name)?;
        fitted::<i32>("perms", &entry.perms)?;
    }
    let entries = directory.entries.iter().map(|entry| {
        let perms = fitted("perms", &entry.perms).ok().map(i32::to_be_bytes);
        let key = Row::new(&DIRECTORY_ENTRY).with(&directory.id).with(entry.name);
        key.with(entry.entry_type.name()).with(entry.target).with_optional(perms)
    });
    let row = Row::new(&DIRECTORY).with(&directory.id).with_optional(directory.raw_manifest.as_ref());
    Ok(Layout::alone(row)?.with_members(entries))
}

fn revision(revision: &Revision) -> Result<Layout<'_>, Unfit> {
    let row = Row::new(&REVISION)
        .with(&revision.id)
        .with(revision.revision_type.name())
        .with(&revision.directory)
        .with_optional(revision.message.as_ref())
        .with_optional(revision.author.as_ref().map(person))
        .with_optional(revision.date.as_ref().map(git_date))
        .with_optional(revision.committer.as_ref().map(person))
        .with_optional(revision.committer_date.as_ref().map(git_date))
        .with([u8::from(revision.synthetic)])
        .with(headers(&revision.extra_headers))
        .with_optional(revision.raw_manifest.as_ref());
    let parents = (revision.parents.iter().zip(0_i32..))
        .map(|(parent, rank)| Row::new(&REVISION_PARENT).with(&revision.id).with(rank.to_be_bytes()).with(parent));
    Ok(Layout::alone(row)?.with_members(parents))
}

fn release(release: &Release) -> Result<Layout<'_>, Unfit> {
    Layout::alone(
        Row::new(&RELEASE)
            .with(&release.id)
            .with(&release.name)
            .with(release.target_type.name())
            .with_optional(release.target.as_ref())
            .with_optional(release.message.as_ref())
            .with_optional(release.author.as_ref().map(person))
            .with_optional(release.date.as_ref().map(git_date))
            .with([u8::from(release.synthetic)])
            .with_optional(release.raw_manifest.as_ref()),
    )
}

fn snapshot(snapshot: &Snapshot) -> Result<Layout<'_>, Unfit> {
    snapshot.branches.iter().try_for_each(|(name, _)| check_member_name(&SNAPSHOT_BRANCH, name))?;
    let branches = snapshot.branches.iter().map(|(name, branch)| {
        Row::new(&SNAPSHOT_BRANCH)
            .with(&snapshot.id)
            .with(name)
            .with_optional(branch.as_ref().map(|branch| branch.target_type.name()))
            .with_optional(branch.as_ref().map(|branch| &branch.target))
    });
    Ok(Layout::alone(Row::new(&SNAPSHOT).with(&snapshot.id))?.with_members(branches))
}

fn authority(authority: &MetadataAuthority) -> Row {
    Row::new(&AUTHORITY).with(&authority.url).with(authority.authority_type.name())
}

fn fetcher(fetcher: &MetadataFetcher) -> Result<Row, Unfit> {
    Ok(Row::new(&FETCHER).with(ascii("fetcher name", &fetcher.name)?).with(ascii("fetcher version", &fetcher.version)?))
}

fn metadata(it: &RawExtrinsicMetadata) -> Result<Layout<'_>, Unfit> {
    let place = [&*it.target.to_string(), it.authority.authority_type.name(), &it.authority.url].map(str::to_owned);
    let visit = it.visit.as_ref().map(|visit| fitted::<i64>("visit", visit)).transpose()?;
    let row = (place.iter().fold(Row::new(&METADATA), Row::with))
        .with_time(it.discovery_date)
        .with(&it.id)
        .with(it.target.kind.name())
        .with(&it.fetcher.name)
        .with(&it.fetcher.version)
        .with(ascii("format", &it.format)?)
        .with(&it.metadata)
        .with_optional(it.origin.as_ref())
        .with_optional(visit.map(i64::to_be_bytes));
    let context = [it.snapshot, it.release, it.revision, it.directory].map(|swhid| swhid.map(|it| it.to_string()));
    let row = context.into_iter().fold(row, Row::with_optional).with_optional(it.path.as_ref());
    let by_id = place.iter().fold(Row::new(&METADATA_BY_ID).with(&it.id), Row::with);
    Layout::alone(row)?.after([authority(&it.authority), fetcher(&it.fetcher)?, by_id])
}

fn extid(extid: &ExtId) -> Result<Layout<'_>, Unfit> {
    let with_target = |row: Row| row.with(extid.target.kind.tag()).with(extid.target.id);
    let version = fitted::<i16>("extid_version", &extid.extid_version)?;
    let row = Row::new(&EXTID).with(ascii("extid_type", &extid.extid_type)?).with(&extid.extid);
    let layout = Layout::alone(with_target(row.with(version.to_be_bytes())))?;
    let index = layout.index(with_target(Row::new(&EXTID_BY_TARGET)));
    layout.after([index])
}

fn person(person: &Person) -> Cells {
    Cells::default().with(&person.fullname).with_optional(person.name.as_ref()).with_optional(person.email.as_ref())
}

fn git_date(date: &GitDate) -> Cells {
    let instant = Cells::default().with(date.seconds.to_be_bytes()).with(date.microseconds.to_be_bytes());
    Cells::default().with(instant).with(&date.offset_bytes)
}

fn headers(headers: &[(Bytes, Bytes)]) -> Cells {
    headers
        .iter()
        .map(|(key, value)| Cells::list(2).with(key).with(value))
        .fold(Cells::list(headers.len()), Cells::with)
}

fn check_member_name(table: &Table, name: &[u8]) -> Result<(), Unfit> {
    check_key_length(table.name, table.clustering_key, name.len())
}

fn fitted<T: TryFrom<i64>>(field: &str, number: &Int) -> Result<T, Unfit> {
    let fitting = number.to_i64().and_then(|number| T::try_from(number).ok());
    fitting
        .ok_or_else(|| format!("`{field}` does not fit the {} bits that the keyspace has for it", 8 * size_of::<T>()))
}

fn ascii<'a>(field: &str, text: &'a str) -> Result<&'a str, Unfit> {
    if text.is_ascii() { Ok(text) } else { Err(format!("the keyspace holds only ASCII in `{field}`")) }
}
