use replay_model::Snapshot;

use super::{Absent, Failure, RowWriter, Rows, Table};

/// The snapshots have distinct ids.
pub(super) async fn add(writer: &mut RowWriter<'_>, snapshots: &[&Snapshot]) -> Result<(), Failure> {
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
    drop(branches);

    // A snapshot that another writer has stored meanwhile gets no new id, and no link from us.
    let wholes = wholes.to_vec();
    let numbers = writer.look_up(&wholes, Absent::NewId).await?;
    let new_ids: Vec<_> = numbers.into_iter().map(|number| (number < 0).then(|| number.saturating_abs())).collect();
    let mut links = Rows::default();
    for (whole, branch) in places {
        if let Some(id) = new_ids[whole] {
            links.push(Table::SnapshotBranch, &[&id, &branch_ids[branch]]);
        }
    }
    let mut rows = links.to_vec();
    rows.extend(wholes.into_iter().zip(new_ids).filter_map(|(row, id)| Some(row.with_id(id?))));
    writer.insert(rows).await.map(drop)
}
