//! The scratch folder. A fill makes a folder of its own there, and touches nothing else. Most calls block.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use replay_common::{Error, ErrorKind, sync_folder_of};
use replay_storage::fill::Resources;

use super::keys::Dictionary;
use super::state::{Segment, State};

#[derive(Clone)]
pub(super) struct Scratch {
    pub(super) folder: PathBuf,
}

impl Scratch {
    pub(super) fn of(state: &State, resources: &Resources) -> Result<Self, Error> {
        Ok(Self { folder: resources.scratch()?.join(Path::new(&state.folder).file_name().unwrap_or("fill".as_ref())) })
    }

    /// Starts `work` at once. It may take hours, while the caller's task must go on showing that it lives.
    pub(super) fn on_thread<T: Send + 'static, W: FnOnce(&Self) -> io::Result<T> + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T, Error>> + use<T, W> {
        let scratch = self.clone();
        let thread = tokio::task::spawn_blocking(move || work(&scratch).map_err(|error| scratch.error(&error)));
        async { thread.await.map_err(|error| Error::from_source(ErrorKind::Setup, &error))? }
    }

    /// Creates the folder, and deletes what a window left that was never committed. Returns the dictionaries that lack a
    /// file, whose other files go too.
    pub(super) fn tidy(&self, state: &State) -> io::Result<BTreeSet<Dictionary>> {
        std::fs::create_dir_all(&self.folder).and_then(|()| sync_folder_of(&self.folder))?;
        let mut lost = BTreeSet::new();
        for segment in &state.segments {
            match self.folder.join(&segment.file).metadata() {
                Ok(file) if file.len() == segment.size => {}
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => drop(lost.insert(segment.dictionary)),
            }
        }
        let kept = state.segments.iter().filter(|segment| !lost.contains(&segment.dictionary));
        let kept: BTreeSet<PathBuf> = kept.map(|segment| self.folder.join(&segment.file)).collect();
        for path in self.files()?.into_iter().filter(|path| !kept.contains(path)) {
            std::fs::remove_file(path)?;
        }
        Ok(lost)
    }

    fn files(&self) -> io::Result<Vec<PathBuf>> {
        let paths = self.folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        Ok(paths.into_iter().filter(|path| path.extension().is_some_and(|it| it == "keys")).collect())
    }

    /// The bytes that its segments take.
    pub(super) fn used(&self) -> u64 {
        self.files().unwrap_or_default().iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
    }

    pub(super) fn segments_of(&self, dictionary: Dictionary, state: &State) -> Vec<PathBuf> {
        let segments = state.segments.iter().filter(|segment| segment.dictionary == dictionary);
        segments.map(|segment| self.folder.join(&segment.file)).collect()
    }

    /// Has `write` make a segment and give its size, and lists it. A name is never used twice, so a file that is
    /// listed cannot be that of another try at the window.
    pub(super) fn add_segment<T>(
        &self,
        dictionary: Dictionary,
        segments: &mut Vec<Segment>,
        write: impl FnOnce(&Path) -> io::Result<(Option<u64>, T)>,
    ) -> io::Result<T> {
        let file = format!("{}-{:016x}.keys", dictionary.name(), fastrand::u64(..));
        let (size, outcome) = write(&self.folder.join(&file))?;
        segments.extend(size.map(|size| Segment { dictionary, file, size }));
        Ok(outcome)
    }

    /// A failure only wastes space.
    pub(super) async fn remove(&self) {
        let remove = |scratch: &Self| {
            let files = scratch.files().and_then(|files| files.iter().try_for_each(std::fs::remove_file));
            Ok(files.and_then(|()| std::fs::remove_dir(&scratch.folder)))
        };
        if let Ok(Err(error)) = self.on_thread(remove).await
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot delete {}, which is no longer needed: {error}", self.folder.display());
        }
    }

    pub(super) fn error(&self, error: &io::Error) -> Error {
        match error.kind() {
            // The next try rebuilds what is gone.
            io::ErrorKind::NotFound => {
                Error::new(ErrorKind::Outage, format!("a file in {} is lost: {error}", self.folder.display()))
            }
            _ => unusable(&self.folder, error),
        }
    }
}

fn unusable(folder: &Path, error: &io::Error) -> Error {
    let remedy = "Make room there or mend it, and run the command again. Or give another --scratch.";
    Error::setup(format!("cannot use the scratch folder {}: {error}", folder.display()), remedy)
}

/// The space for a fill that holds `used` bytes. Fails unless files can be made there. The folder need not exist yet.
pub(super) fn available(resources: &Resources, used: u64) -> Result<u64, Error> {
    let folder = resources.scratch()?;
    let free = || {
        let folder = std::path::absolute(folder)?;
        let existing = folder.ancestors().find(|it| it.exists()).unwrap_or(&folder);
        let disk = rustix::fs::fstatvfs(tempfile::tempfile_in(existing)?)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    };
    let all = free().map_err(|error| unusable(folder, &error))?.saturating_add(used);
    Ok(resources.scratch_size.map_or(all / 20 * 19, |size| size.min(all)))
}
