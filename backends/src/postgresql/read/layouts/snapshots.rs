use replay_model::{Branch, BranchTargetType, Object, Snapshot};

use super::Kind::{Bytes, Int8};
use super::record::{int, label, quoted, required};
use super::{Fields, Flaw, Layout, Source, Table};

pub(super) const SNAPSHOT: Layout = Layout {
    table: Table::Snapshot,
    columns: &[("id", Bytes), ("object_id", Int8)],
    ordered: 1,
    key: &[("id", 0)],
    pointers: &[],
    sizes: &[],
    build: snapshot,
};

fn snapshot(mut row: Fields<'_>, source: &Source<'_>) -> Result<Object, Flaw> {
    let mut branches = Vec::with_capacity(source.links.len());
    for link in source.links {
        let id = required("branches", link.as_deref().and_then(int))?;
        let mut branch = source.shared.row("branches", Table::Branch, id)?;
        let target = branch.raw().zip(branch.optional_bytes()).map(target).transpose()?;
        branches.push((branch.bytes("branches")?, target));
    }
    branches.sort_by(|one, other| one.0.cmp(&other.0));
    if let Some(pair) = branches.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(Flaw::new("branches", format_args!("two are named {}", quoted(&pair[0].0))));
    }
    Ok(Snapshot { branches, id: row.id()? }.into())
}

fn target((target_type, target): (&[u8], bytes::Bytes)) -> Result<Branch, Flaw> {
    let target_type = label("branches.target_type", target_type, BranchTargetType::from_name)?;
    if target_type != BranchTargetType::Alias && target.len() != 20 {
        return Err(Flaw::new("branches.target", format_args!("it has {} bytes, not 20", target.len())));
    }
    Ok(Branch { target, target_type })
}
