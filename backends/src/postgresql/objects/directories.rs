use replay_model::{Directory, EntryType};

use super::{Failure, RowWriter, Rows, Table};
use crate::postgresql::limits::permissions;
use crate::postgresql::wire::Ids;

/// In the order of the columns of `directory`.
const ENTRY_TABLES: [Table; 3] = [Table::DirEntry, Table::FileEntry, Table::RevEntry];

pub(super) async fn add(writer: &mut RowWriter<'_>, directories: &[&Directory]) -> Result<(), Failure> {
    let mut entries = Rows::default();
    let mut places = Vec::with_capacity(directories.iter().map(|directory| directory.entries.len()).sum());
    for entry in directories.iter().flat_map(|directory| directory.entries.iter()) {
        let column = match entry.entry_type {
            EntryType::Dir => 0,
            EntryType::File => 1,
            EntryType::Rev => 2,
        };
        places.push((
            column,
            entries.push(ENTRY_TABLES[column], &[&entry.target, &entry.name, &permissions(&entry.perms)]),
        ));
    }
    let ids = writer.ids(&entries).await?;
    drop(entries);

    let mut rows = Rows::default();
    let mut places = places.into_iter();
    let mut columns: [Vec<i64>; 3] = Default::default();
    for directory in directories {
        columns.iter_mut().for_each(Vec::clear);
        places.by_ref().take(directory.entries.len()).for_each(|(column, place)| columns[column].push(ids[place]));
        let [dirs, files, revs] = columns.each_ref().map(|ids| Ids(ids));
        rows.push(Table::Directory, &[&directory.id, &dirs, &files, &revs, &directory.raw_manifest]);
    }
    writer.store(&rows).await
}
