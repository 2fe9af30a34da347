use replay_model::{Directory, DirectoryEntry, EntryType, Object};

use super::Kind::{Bytes, Ids};
use super::record::{int, quoted, required};
use super::{Fields, Flaw, Layout, Source, Table, wire};

#[rustfmt::skip]
pub(super) const DIRECTORY: Layout = Layout {
    table: Table::Directory,
    columns: &[
        ("id", Bytes), ("raw_manifest", Bytes), ("file_entries", Ids), ("dir_entries", Ids), ("rev_entries", Ids),
    ],
    ordered: 1,
    key: &[("id", 0)],
    pointers: &[("file_entries", Table::FileEntry), ("dir_entries", Table::DirEntry), ("rev_entries", Table::RevEntry)],
    // An entry is about nine times its id. Counting the ids would read each array, where this reads only its size.
    sizes: &[
        "octet_length(raw_manifest)", "9::float8 * pg_column_size(file_entries)",
        "9::float8 * pg_column_size(dir_entries)", "9::float8 * pg_column_size(rev_entries)",
    ],
    build: directory,
};

const LISTS: [(EntryType, Table); 3] =
    [(EntryType::File, Table::FileEntry), (EntryType::Dir, Table::DirEntry), (EntryType::Rev, Table::RevEntry)];

fn directory(mut row: Fields<'_>, source: &Source<'_>) -> Result<Object, Flaw> {
    let (id, raw_manifest) = (row.id()?, row.optional_bytes());
    let ids =
        LISTS.into_iter().flat_map(|list| wire::elements(row.raw().unwrap_or_default()).map(move |id| (list, id)));
    let entries = ids.map(|((entry_type, table), id)| {
        let id = id.and_then(int).ok_or_else(|| Flaw::new("entries", "an entry's id is null"))?;
        let mut entry = source.shared.row("entries", table, id)?;
        let (target, name) = (required("entries.target", entry.raw())?, required("entries.name", entry.raw())?);
        if name.contains(&b'/') {
            return Err(Flaw::new("entries", format_args!("the name {} has a slash", quoted(name))));
        }
        Ok(DirectoryEntry { name, entry_type, target, perms: entry.int("entries.perms")?.into() })
    });
    let directory = Directory { entries: entries.collect::<Result<_, Flaw>>()?, id, raw_manifest };
    let directory = directory.with_distinct_names();
    Ok(directory.ok_or_else(|| Flaw::new("entries", "two have one name, even after renaming"))?.into())
}
