//! Durable files, and what the errors of a file system mean to `replay`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use replay_storage::{Error, ErrorKind};
use tempfile::NamedTempFile;

/// Writes those that are not there yet into folders of `root`. Each appears whole or not at all.
pub(crate) fn write_new(root: &Path, files: &[(PathBuf, Vec<u8>)]) -> io::Result<()> {
    let folders: BTreeSet<&Path> = files.iter().filter_map(|(path, _)| path.parent()).collect();
    for folder in &folders {
        unless_it_exists(fs::create_dir(folder))?;
    }
    for (path, bytes) in files {
        if !path.try_exists()? {
            let mut file = NamedTempFile::new_in(root)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            unless_it_exists(file.persist_noclobber(path).map(drop).map_err(io::Error::from))?;
        }
    }
    // Also for a file that was there: its writer may not have come this far.
    folders.into_iter().chain([root]).try_for_each(|folder| File::open(folder)?.sync_all())
}

/// Another call or another worker may have been quicker.
fn unless_it_exists(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

pub(crate) fn classify(error: &io::Error) -> Error {
    use io::ErrorKind::*;
    match error.kind() {
        StorageFull | QuotaExceeded => Error::from_source(ErrorKind::Outage, error),
        FileTooLarge => Error::from_source(ErrorKind::Refused, error),
        NotFound | NotADirectory | PermissionDenied | ReadOnlyFilesystem => {
            Error::setup(error.to_string(), "Set `path` to a folder that exists, and that this user may write to.")
        }
        _ => Error::from_source(ErrorKind::Suspect, error),
    }
}
