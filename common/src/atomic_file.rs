//! A file that appears whole, or not at all.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// It has a temporary name beside its final one until it is committed, and is removed if dropped before.
pub struct AtomicFile {
    temporary: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// The temporary name is `<kind>-<random>.partial`. A file that is replaced passes its permissions on.
    pub fn create(path: &Path, kind: &str) -> io::Result<Self> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        // A link stays, and what it leads to is replaced.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let permissions = existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
        let temporary = tempfile::Builder::new()
            .prefix(&format!("{kind}-"))
            .suffix(".partial")
            .permissions(permissions)
            .tempfile_in(path.with_file_name("."))?;
        Ok(Self { temporary, path })
    }

    /// One that only its owner can read, as `<name>.partial` until then. What a crash left under that name is dropped,
    /// so the caller must keep other writers of `path` away.
    pub fn create_private(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let partial = path.with_added_extension("partial");
        std::fs::remove_file(&partial)
            .or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(it) })?;
        let temporary = tempfile::Builder::new()
            .prefix(partial.file_name().unwrap_or_default())
            .rand_bytes(0)
            .permissions(Permissions::from_mode(0o600))
            .tempfile_in(path.with_file_name("."))?;
        Ok(Self { temporary, path })
    }

    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Makes it durable under its final name.
    pub fn commit(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.temporary.persist(&self.path)?;
        sync_folder_of(&self.path)
    }
}

/// A new file is durable only once its folder is.
pub fn sync_folder_of(file: &Path) -> io::Result<()> {
    File::open(Path::new(".").join(file).with_file_name("."))?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_old_file_stays_until_the_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        std::fs::write(&path, "old").unwrap();
        for (commits, expected) in [(false, "old"), (true, "new")] {
            let new = AtomicFile::create(&path, "test").unwrap();
            new.file().write_all(b"new").unwrap();
            if commits {
                new.commit().unwrap()
            } else {
                drop(new)
            }
            assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
            assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        }
    }
}
