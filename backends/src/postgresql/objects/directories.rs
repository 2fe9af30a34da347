use replay_model::Directory;

use super::{Failure, RowWriter, Rows, columns};

pub(super) async fn rows(writer: &mut RowWriter<'_>, directories: &[&Directory]) -> Result<Rows, Failure> {
    let mut entries = Rows::default();
    let mut places = Vec::with_capacity(directories.iter().map(|directory| directory.entries.len()).sum());
    for entry in directories.iter().flat_map(|directory| directory.entries.iter()) {
        places.push((columns::list_of(&entry), columns::entry(&mut entries, &entry)));
    }
    let ids = writer.ids(&entries).await?;
    drop(entries);

    let mut rows = Rows::default();
    let mut places = places.into_iter();
    let mut lists: [Vec<i64>; 3] = Default::default();
    for directory in directories {
        lists.iter_mut().for_each(Vec::clear);
        places.by_ref().take(directory.entries.len()).for_each(|(list, place)| lists[list].push(ids[place]));
        columns::directory(&mut rows, directory, &lists);
    }
    Ok(rows)
}
