//! The files on disk. Its calls block, and take paths below the root.
//!
//! A file is durable once its bytes are, its entry in its folder, and the entry of each folder on the way to it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

/// The system writes a folder back by itself well within this time.
const RECENT: Duration = Duration::from_secs(300);
/// About 8 MB. The usual slicing has 65,792.
const MOST_FOLDERS: usize = 100_000;

pub(super) struct Tree {
    root: PathBuf,
    /// The root's, when it was first seen.
    device: OnceLock<u64>,
    /// Folders whose entries are known to be on disk. One that merely exists may be another writer's, made just now.
    durable: Mutex<HashSet<PathBuf>>,
}

impl Tree {
    pub(super) fn new(root: PathBuf) -> Self {
        Self { root, device: OnceLock::new(), durable: Mutex::default() }
    }

    fn folder_of(&self, path: &Path) -> PathBuf {
        self.root.join(path.parent().unwrap_or(path))
    }

    /// When a disk is unmounted, the root is gone, or is an empty folder of another disk.
    pub(super) fn check_root(&self) -> io::Result<()> {
        let device = self.root.metadata()?.dev();
        if *self.device.get_or_init(|| device) == device {
            return Ok(());
        }
        let problem = "`root` is on another file system than before: mount it again, or restart this program";
        Err(io::Error::new(ErrorKind::NotFound, problem))
    }

    /// `None` if there is no such file.
    fn unless_absent<T>(&self, outcome: io::Result<T>) -> io::Result<Option<T>> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::NotFound => self.check_root().map(|()| None),
            outcome => outcome.map(Some),
        }
    }

    pub(super) fn contains(&self, path: &Path) -> io::Result<bool> {
        let Some(found) = self.unless_absent(self.root.join(path).metadata())?.filter(|it| it.is_file()) else {
            return Ok(false);
        };
        // Its writer may have been killed before it synced the folder. A mount that is read-only cannot sync, and needs not.
        if found.modified()?.elapsed().is_ok_and(|age| age > RECENT) {
            return Ok(true);
        }
        match self.sync_way_to(path) {
            Err(error) if !matches!(error.kind(), ErrorKind::ReadOnlyFilesystem | ErrorKind::InvalidInput) => {
                Err(error)
            }
            _ => Ok(true),
        }
    }

    pub(super) fn open(&self, path: &Path) -> io::Result<Option<File>> {
        self.unless_absent(File::open(self.root.join(path)))
    }

    /// A temporary file beside the final one, which is removed if it is dropped.
    pub(super) fn draft(&self, path: &Path) -> io::Result<NamedTempFile> {
        let folder = self.check_root().map(|()| self.folder_of(path))?;
        let create = || tempfile::Builder::new().prefix("hex_obj_id.").suffix(".tmp").tempfile_in(&folder);
        match create() {
            Err(error) if error.kind() == ErrorKind::NotFound => self.make_folders(path).and_then(|()| create()),
            outcome => outcome,
        }
    }

    /// Never the root itself.
    fn make_folders(&self, path: &Path) -> io::Result<()> {
        for folder in folders_above(path) {
            match DirBuilder::new().mode(0o755).create(self.root.join(folder)) {
                Ok(()) => drop(self.durable.lock().remove(folder)),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn publish(&self, draft: NamedTempFile, path: &Path, replaces: bool) -> io::Result<()> {
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.as_file().sync_all()?;
        let whole = self.root.join(path);
        match if replaces { draft.persist(&whole) } else { draft.persist_noclobber(&whole) } {
            Ok(_) => {}
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists && whole.is_file() => {}
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => return Err(ErrorKind::IsADirectory.into()),
            Err(failed) => return Err(failed.error),
        }
        self.sync_way_to(path)
    }

    fn sync_way_to(&self, path: &Path) -> io::Result<()> {
        File::open(self.folder_of(path))?.sync_all()?;
        for folder in folders_above(path).filter(|folder| !self.durable.lock().contains(*folder)) {
            File::open(self.folder_of(folder))?.sync_all()?;
            let mut durable = self.durable.lock();
            if durable.len() >= MOST_FOLDERS {
                durable.clear();
            }
            durable.insert(folder.to_owned());
        }
        Ok(())
    }

    /// Its folders stay.
    pub(super) fn delete(&self, path: &Path) -> io::Result<()> {
        match self.unless_absent(fs::remove_file(self.root.join(path)))? {
            Some(()) => File::open(self.folder_of(path))?.sync_all(),
            None => Ok(()),
        }
    }
}

/// Outermost first.
fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    Vec::from_iter(path.ancestors().skip(1).filter(|folder| *folder != Path::new(""))).into_iter().rev()
}
