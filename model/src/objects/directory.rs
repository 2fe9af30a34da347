use bytes::Bytes;

use super::{DirectoryEntry, Entries, decode_raw_manifest, stated_id};
use crate::Sha1;
use crate::error::Result;
use crate::manifest::{Manifest, git_id, sha1};
use crate::msgpack::{Encode, Field, RecordWriter, Unknown};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory {
    pub entries: Entries,
    pub id: Bytes,
    pub raw_manifest: Option<Bytes>,
}

impl Directory {
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        // Entries are most of the journal's bytes, so they are read as they are passed.
        let mut read = None;
        let ([entries, id, raw_manifest], _) =
            record.record_with(["entries", "id", "raw_manifest"], Unknown::Refuse, |field| {
                if field.name() != "entries" {
                    return None;
                }
                read.insert(Entries::decode(field)).as_ref().ok().map(|&(_, end)| end)
            })?;
        let (entries, _) = read.unwrap_or_else(|| Entries::decode(&entries))?;
        Ok(Self { entries, id: stated_id(&id)?, raw_manifest: decode_raw_manifest(&raw_manifest)? })
    }

    pub(crate) fn computed_id(&self) -> Sha1 {
        if let Some(manifest) = &self.raw_manifest {
            return sha1(manifest);
        }
        let sorted = self.entries.in_git_order();
        git_id("tree", |manifest| sorted.iter().for_each(|entry| write_entry(&entry, manifest)))
    }
}

fn write_entry(entry: &DirectoryEntry<'_>, manifest: &mut Manifest) {
    match entry.perms.to_i64() {
        Some(0o100644) => manifest.raw(b"100644 "),
        Some(0o100755) => manifest.raw(b"100755 "),
        Some(0o40000) => manifest.raw(b"40000 "),
        // The archive strips `0o` by cutting two characters off Python's `oct()`, so `-0o644` becomes `o644`.
        _ if entry.perms.is_negative() => manifest.raw("o").raw(entry.perms.octal_digits()).raw(" "),
        _ => manifest.raw(entry.perms.octal_digits()).raw(" "),
    };
    manifest.raw(entry.name).raw(b"\0").raw(entry.target);
}

impl Encode for Directory {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("entries", &self.entries)
            .field("id", &self.id)
            .unless_nil("raw_manifest", &self.raw_manifest);
    }
}
