//! Exports a group's commits to a file, and imports them.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::Context;
use replay_common::text::plural;
use replay_common::{AtomicFile, Error, Usage};
use replay_kafka::{Cluster, Offsets, Partition, Positions};

use super::change::Change;
use super::file;
use crate::jobs::JournalGroup;

/// A million partitions would fit.
const LARGEST_FILE: u64 = 64 << 20;

/// Returns the file's text, and how many offsets it has.
pub(crate) fn export(journal: &JournalGroup, by_type: bool) -> anyhow::Result<(String, usize)> {
    let (group, partitions) = (&journal.group, partitions_for_a_file(journal, by_type)?);
    let offsets = group.ask(|cluster| cluster.committed(&partitions))?;
    if offsets.is_empty() {
        tracing::warn!("the group {} has committed nothing", group.name);
    }
    Ok((file::write(&group.name, &offsets), offsets.len()))
}

/// A file is a backup, so it covers the whole group unless `-t` narrows it.
fn partitions_for_a_file(journal: &JournalGroup, by_type: bool) -> anyhow::Result<Vec<Partition>> {
    if by_type {
        return Ok(journal.subscription()?.partitions);
    }
    Ok(journal.group.ask(Cluster::topics)?.into_values().flatten().collect())
}

pub(crate) fn import(
    journal: JournalGroup,
    by_type: bool,
    path: &Path,
    rewind_others: bool,
    dry_run: bool,
) -> anyhow::Result<Change> {
    let in_the_file = |why: String| Usage(format!("offsets file {}: {why}", path.display()));
    let mut wanted = read(path).and_then(|text| file::parse(&text)).map_err(in_the_file)?;
    let known = partitions_for_a_file(&journal, by_type)?;
    if by_type {
        let topics: BTreeSet<_> = known.iter().map(|it| &it.topic).collect();
        wanted.retain(|partition, _| topics.contains(&partition.topic));
    }
    if wanted.is_empty() && !rewind_others {
        return Err(in_the_file(format!("it has no offset{}", if by_type { " for these types" } else { "" })).into());
    }
    let other_cluster =
        |why| Error::setup(why, "Offsets hold only on the cluster that they came from. Else remove the line.");
    if let Some(unknown) = wanted.keys().find(|it| known.binary_search(it).is_err()) {
        return Err(other_cluster(format!("the file names {unknown}, which the brokers do not list")).into());
    }
    let mut positions = journal.group.positions(&Vec::from_iter(wanted.keys().cloned()))?;
    let ends: Offsets = positions.iter().map(|(partition, position)| (partition.clone(), position.end)).collect();
    if let Some(partition) = journal.group.ask(|cluster| cluster.beyond_the_log(&wanted, &ends))?.first() {
        return Err(other_cluster(format!("{partition}: the file's offset is past the end of the log")).into());
    }
    let aged_out = positions.values().zip(wanted.values()).filter(|(it, offset)| **offset < it.start).count() as u64;
    if aged_out > 0 {
        tracing::warn!(
            "the offset has aged out of the log in {}: a worker will begin at its start",
            plural(aged_out, "partition")
        );
    }
    let others = advanced_others(&journal, known, &wanted)?;
    if rewind_others {
        wanted.extend(others.iter().map(|(partition, position)| (partition.clone(), position.start)));
        positions.extend(others);
    } else if !others.is_empty() {
        tracing::warn!(
            "the file lacks {} where the group has moved on, which will stay there; \
             after restoring a backup, add --rewind-others, or their objects stay missing",
            plural(others.len() as u64, "partition")
        );
    }
    Ok(Change::new(journal, positions, wanted, dry_run)?)
}

/// The partitions that the group has read and the file lacks: an export has none that was still unread.
fn advanced_others(journal: &JournalGroup, mut known: Vec<Partition>, file: &Offsets) -> Result<Positions, Error> {
    known.retain(|partition| !file.contains_key(partition));
    let committed = journal.group.ask(|cluster| cluster.committed(&known))?;
    let mut positions = journal.group.positions(&Vec::from_iter(committed.into_keys()))?;
    positions.retain(|_, position| position.committed > Some(position.start));
    Ok(positions)
}

fn read(path: &Path) -> Result<String, String> {
    let input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(std::fs::File::open(path).map_err(|error| error.to_string())?),
    };
    let text = io::read_to_string(input.take(LARGEST_FILE + 1)).map_err(|error| error.to_string())?;
    if text.len() as u64 > LARGEST_FILE {
        return Err(format!("it is larger than {} MiB; is this the right file?", LARGEST_FILE >> 20));
    }
    Ok(text)
}

/// An earlier backup in that place stays until this one is whole.
pub(crate) fn save(path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || {
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return std::fs::write(path, text);
        }
        let backup = AtomicFile::create(path, "offsets")?;
        backup.file().write_all(text.as_bytes())?;
        backup.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_is_not_written_over_in_place() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("offsets");
        save(&path, "old").unwrap();
        let earlier = std::fs::File::open(&path).unwrap();
        save(&path, "new").unwrap();
        assert_eq!(std::io::read_to_string(earlier).unwrap(), "old");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "new");
    }
}
