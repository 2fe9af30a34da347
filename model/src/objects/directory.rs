use bytes::Bytes;

use super::{DirectoryEntry, Entries, EntryType, decode_raw_manifest, stated_id};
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

    /// With its entries in the order of their names, and no name twice. Old rows of the archive have some twice.
    ///
    /// A submodule keeps its name before a directory, that before a file, and otherwise the first. The others get `_`
    /// and ten hex digits of their target. The id still holds, as the entries' manifest becomes the `raw_manifest` if
    /// there is none. `None` if the new names clash too.
    pub fn with_distinct_names(mut self) -> Option<Self> {
        let has_repeats = |sorted: &Entries| sorted.iter().zip(sorted.iter().skip(1)).any(|(a, b)| a.name == b.name);
        self.entries.sort_by_name();
        if !has_repeats(&self.entries) {
            return Some(self);
        }
        let mut ranked = Vec::from_iter(self.entries.iter());
        ranked
            .sort_by_key(|entry| (entry.name, entry.entry_type != EntryType::Rev, entry.entry_type != EntryType::Dir));
        let names = Vec::from_iter(ranked.iter().enumerate().map(|(index, DirectoryEntry { name, target, .. })| {
            match index > 0 && ranked[index - 1].name == *name {
                true => [name, &b"_"[..], hex::encode(&target[..target.len().min(5)]).as_bytes()].concat(),
                false => name.to_vec(),
            }
        }));
        let mut entries: Entries =
            ranked.into_iter().zip(&names).map(|(entry, name)| DirectoryEntry { name, ..entry }).collect();
        entries.sort_by_name();
        let raw_manifest = self.raw_manifest.or_else(|| Some(manifest_of(&self.entries)));
        (!has_repeats(&entries)).then_some(Self { entries, id: self.id, raw_manifest })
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

/// The bytes that [`Directory::computed_id`] hashes without building them.
fn manifest_of(entries: &Entries) -> Bytes {
    let mut body = Vec::new();
    for DirectoryEntry { name, target, perms, .. } in entries.in_git_order().iter() {
        let mode = format!("{}{} ", if perms.is_negative() { "o" } else { "" }, perms.octal_digits());
        body.extend([mode.as_bytes(), name, b"\0", target].concat());
    }
    [format!("tree {}\0", body.len()).into_bytes(), body].concat().into()
}

impl Encode for Directory {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("entries", &self.entries)
            .field("id", &self.id)
            .unless_nil("raw_manifest", &self.raw_manifest);
    }
}

#[cfg(test)]
mod tests {
    use EntryType::{Dir, File, Rev};

    use super::*;

    fn directory(entries: &[(&str, EntryType, u8)]) -> Directory {
        let targets = Vec::from_iter(entries.iter().map(|entry| [entry.2; 20]));
        let entries = entries.iter().zip(&targets).map(|(&(name, entry_type, byte), target)| DirectoryEntry {
            name: name.as_bytes(),
            entry_type,
            target,
            perms: (0o644 - 200 * i64::from(byte)).into(),
        });
        Directory { entries: entries.collect(), id: "id".into(), raw_manifest: None }
    }

    #[test]
    fn repeated_names_are_mended_and_the_id_holds() {
        let old = directory(&[("b", File, 1), ("a", File, 2), ("b", File, 3), ("a", Dir, 4), ("a", Rev, 5)]);
        let mended = old.clone().with_distinct_names().unwrap();
        let expected = [
            ("a", Rev, 5),
            ("a_0202020202", File, 2),
            ("a_0404040404", Dir, 4),
            ("b", File, 1),
            ("b_0303030303", File, 3),
        ];
        assert_eq!(mended.entries, directory(&expected).entries);
        assert_eq!((mended.computed_id(), &mended.id), (old.computed_id(), &old.id));

        let with_manifest = Directory { raw_manifest: Some("kept".into()), ..old };
        assert_eq!(with_manifest.with_distinct_names().unwrap().raw_manifest.unwrap(), "kept");
    }

    #[test]
    fn other_directories_are_only_sorted_or_beyond_mending() {
        let sorted = directory(&[("a", Dir, 2), ("b", File, 1)]);
        assert_eq!(directory(&[("b", File, 1), ("a", Dir, 2)]).with_distinct_names(), Some(sorted));
        assert_eq!(directory(&[("a", File, 1); 3]).with_distinct_names(), None);
    }
}
