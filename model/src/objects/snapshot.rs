use bytes::Bytes;

use super::stated_id;
use crate::Sha1;
use crate::error::{Result, quoted};
use crate::manifest::git_id;
use crate::msgpack::{AsMap, Encode, Field, RecordWriter, Token, Unknown, merge_repeated_keys};

named_enum!(BranchTargetType { Content = "content", Directory = "directory", Revision = "revision", Release = "release", Snapshot = "snapshot", Alias = "alias" });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// In wire order, each name once. `None` is a dangling branch.
    pub branches: Vec<(Bytes, Option<Branch>)>,
    pub id: Bytes,
}

impl Snapshot {
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [branches, id] = record.record(["branches", "id"], Unknown::Refuse)?;
        Ok(Self { branches: decode_branches(&branches)?, id: stated_id(&id)? })
    }

    pub(crate) fn computed_id(&self) -> Sha1 {
        let mut sorted: Vec<_> = self.branches.iter().collect();
        sorted.sort_unstable_by_key(|(name, _)| name);
        git_id("snapshot", |manifest| {
            for (name, branch) in &sorted {
                let (kind, target) = match branch {
                    Some(branch) => (branch.target_type.name(), &branch.target[..]),
                    None => ("dangling", &[][..]),
                };
                manifest.raw(kind).raw(" ").raw(name).raw("\0").display(target.len()).raw(":").raw(target);
            }
        })
    }
}

fn decode_branches(field: &Field<'_>) -> Result<Vec<(Bytes, Option<Branch>)>> {
    // Only the last value of a name is judged, so the names come first.
    let mut places = Vec::new();
    let mut cursor = field.content;
    for _ in 0..field.map_len()? {
        let name = Field::at(cursor, "a branch's name")?;
        places.push((name.slice()?, name.content));
        cursor = Field::at(name.content, "branch")?.end()?;
    }
    if !places.is_sorted_by(|a, b| a.0 < b.0) {
        places = merge_repeated_keys(places, |&name| name);
    }
    let mut branches = Vec::with_capacity(places.len());
    for (name, place) in places {
        let branch = Branch::decode(&Field::at(place, "branch")?);
        branches.push((
            place.message.slice_ref(name),
            branch.map_err(|error| error.within(format_args!("branches[{}]", quoted(name))))?,
        ));
    }
    Ok(branches)
}

impl Encode for Snapshot {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out).field("branches", &AsMap(&self.branches)).field("id", &self.id);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Branch {
    pub target: Bytes,
    pub target_type: BranchTargetType,
}

impl Branch {
    fn decode(record: &Field<'_>) -> Result<Option<Self>> {
        if matches!(record.token, Some(Token::Nil | Token::Map(0))) {
            return Ok(None);
        }
        let [target, target_type] = record.record(["target", "target_type"], Unknown::Ignore)?;
        let branch = Self { target: target.bytes()?, target_type: BranchTargetType::decode(&target_type)? };
        if branch.target_type != BranchTargetType::Alias && branch.target.len() != 20 {
            return Err(target.broken(format_args!("expected 20 bytes, found {}", branch.target.len())));
        }
        Ok(Some(branch))
    }
}

impl Encode for Branch {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out).field("target", &self.target).field("target_type", &self.target_type);
    }
}
