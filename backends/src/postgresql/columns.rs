//! The values of the rows that both a worker and a fill write, in the order of their tables' shapes.

use replay_model::{Content, Directory, DirectoryEntry, EntryType, GitDate, Person, Release, Revision};

use super::limits::permissions;
use super::rows::Rows;
use super::tables::Table;
use super::wire::{Field, Ids, Pairs, instant};

/// In the order of the lists of `directory`.
const ENTRY_TABLES: [Table; 3] = [Table::DirEntry, Table::FileEntry, Table::RevEntry];

/// Takes rows.
pub(super) trait RowSink {
    /// What it says of each.
    type Place;

    fn take(&mut self, table: Table, fields: &[&dyn Field]) -> Self::Place;
}

impl RowSink for Rows {
    type Place = usize;

    fn take(&mut self, table: Table, fields: &[&dyn Field]) -> usize {
        self.push(table, fields)
    }
}

pub(super) fn content(rows: &mut impl RowSink, content: &Content) {
    let Content { sha1, sha1_git, sha256, blake2s256, length, status, ctime, .. } = content;
    rows.take(Table::Content, &[sha256, sha1, sha1_git, blake2s256, length, &status.name(), ctime]);
}

/// Which of its directory's three lists an entry is in.
pub(super) fn list_of(entry: &DirectoryEntry) -> usize {
    match entry.entry_type {
        EntryType::Dir => 0,
        EntryType::File => 1,
        EntryType::Rev => 2,
    }
}

pub(super) fn entry<S: RowSink>(rows: &mut S, entry: &DirectoryEntry) -> S::Place {
    rows.take(ENTRY_TABLES[list_of(entry)], &[&entry.target, &entry.name, &permissions(&entry.perms)])
}

pub(super) fn directory(rows: &mut impl RowSink, directory: &Directory, lists: &[Vec<i64>; 3]) {
    let [dirs, files, revs] = lists.each_ref().map(|ids| Ids(ids));
    rows.take(Table::Directory, &[&directory.id, &dirs, &files, &revs, &directory.raw_manifest]);
}

pub(super) fn person<S: RowSink>(rows: &mut S, Person { fullname, name, email }: &Person) -> S::Place {
    rows.take(Table::Person, &[fullname, name, email])
}

/// Its parents' rows follow its own.
pub(super) fn revision(rows: &mut impl RowSink, revision: &Revision, [author, committer]: [Option<i64>; 2]) {
    let Revision { id, directory, message, synthetic, raw_manifest, .. } = revision;
    let (kind, headers) = (revision.revision_type.name(), Pairs(&revision.extra_headers));
    let (author, committer) = (Signature(author, &revision.date), Signature(committer, &revision.committer_date));
    rows.take(
        Table::Revision,
        &[id, &kind, directory, message, synthetic, &headers, raw_manifest, &author, &committer],
    );
    for (parent, rank) in revision.parents.iter().zip(0_i32..) {
        rows.take(Table::Parent, &[id, &rank, parent]);
    }
}

pub(super) fn release(rows: &mut impl RowSink, release: &Release, author: Option<i64>) {
    let Release { id, name, target, message, synthetic, raw_manifest, .. } = release;
    let (target_type, author) = (release.target_type.name(), Signature(author, &release.date));
    rows.take(Table::Release, &[id, name, target, &target_type, message, synthetic, raw_manifest, &author]);
}

/// Five columns: the person's id, the instant, the offset in minutes, whether it is `-0000`, and its raw bytes.
struct Signature<'a>(Option<i64>, &'a Option<GitDate>);

impl Field for Signature<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let date = self.1.as_ref();
        let minutes = date.map_or(0, GitDate::offset_minutes);
        self.0.put(out);
        date.and_then(|date| instant(date.seconds, date.microseconds)).put(out);
        minutes.put(out);
        date.map(|date| minutes == 0 && date.offset_bytes.starts_with(b"-")).put(out);
        date.map(|date| &date.offset_bytes).put(out);
    }
}
