use replay_model::Snapshot;

use super::{Absent, Failure, RowWriter, Rows, Table};

/// The snapshots' rows, and for each branch the index of its snapshot's row and its own id. The branches are stored.
pub(super) async fn wholes_and_branches(
    writer: &mut RowWriter<'_>,
    snapshots: &[&Snapshot],
) -> Result<(Rows, Vec<(usize, i64)>), Failure> {
    let (mut wholes, mut branches, mut places) = (Rows::default(), Rows::default(), Vec::new());
    for snapshot in snapshots {
        let whole = wholes.push(Table::Snapshot, &[&snapshot.id]);
        for (name, branch) in &snapshot.branches {
            let branch = match branch {
                Some(branch) => branches.push(Table::Branch, &[&branch.target_type.name(), &branch.target, name]),
                None => branches.push(Table::DanglingBranch, &[name]),
            };
            places.push((whole, branch));
        }
    }
    let branch_ids = writer.ids(&branches).await?;
    Ok((wholes, places.into_iter().map(|(whole, branch)| (whole, branch_ids[branch])).collect()))
}

/// The snapshots have distinct ids.
pub(super) async fn add(writer: &mut RowWriter<'_>, snapshots: &[&Snapshot]) -> Result<(), Failure> {
    let (wholes, branches) = wholes_and_branches(writer, snapshots).await?;

    // A snapshot that another writer has stored meanwhile gets no new id, and no link from us.
    let wholes = wholes.to_vec();
    let numbers = writer.look_up(&wholes, Absent::NewId).await?;
    let new_ids: Vec<_> = numbers.into_iter().map(|number| (number < 0).then(|| number.saturating_abs())).collect();
    let mut links = Rows::default();
    for (whole, branch) in branches {
        if let Some(id) = new_ids[whole] {
            links.push(Table::SnapshotBranch, &[&id, &branch]);
        }
    }
    let mut rows = links.to_vec();
    rows.extend(wholes.into_iter().zip(new_ids).filter_map(|(row, id)| Some(row.with_id(id?))));
    writer.insert(rows).await.map(drop)
}
