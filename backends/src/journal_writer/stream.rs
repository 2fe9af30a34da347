//! Appends objects to a stream file, durably and in whole items.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind as Io, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use replay_common::{Error, ErrorKind, sync_folder_of};
use replay_model::stream::{split_item, write_item_head};
use replay_storage::Entry;
use tokio::sync::Mutex;

use super::publications::Publication;

pub(super) const STANDARD_OUTPUT: &str = "-";
const MIN_READ_BYTES: usize = 1 << 20;

pub(super) struct StreamWriter {
    path: Arc<Path>,
    /// Opened at first use.
    output: Arc<Mutex<Option<Output>>>,
}

enum Output {
    /// What it holds is stored already and will not come again, so it is never emptied.
    File(File),
    /// Standard output, a pipe or a device.
    Pipe(File),
}

impl StreamWriter {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path: path.into(), output: Arc::default() }
    }

    /// Appends those that are not done. They are marked under the file's lock, even if this call is dropped.
    pub(super) async fn append(&self, batch: Vec<(Entry, Arc<Publication>)>) -> Result<(), Error> {
        let (path, mut output) = (self.path.clone(), self.output.clone().lock_owned().await);
        let written = tokio::task::spawn_blocking(move || {
            let mut items = Vec::new();
            for (entry, _) in batch.iter().filter(|(_, publication)| !publication.done.is_set()) {
                write_item_head(entry.object_type(), &mut items);
                entry.encode_for_journal(&mut items);
            }
            // After a failure it is opened, and so checked, again.
            let mut opened = output.take().map_or_else(|| Output::open(&path), Ok)?;
            opened.append(&items)?;
            batch.iter().for_each(|(_, publication)| publication.done.set());
            *output = Some(opened);
            Ok(())
        });
        let outcome = written.await.unwrap_or_else(|error| Err(Error::from_source(ErrorKind::Outage, &error)));
        outcome.map_err(|error| error.context(format!("writing the journal to {}", self.path.display())))
    }
}

impl Output {
    fn open(path: &Path) -> Result<Self, Error> {
        if path == Path::new(STANDARD_OUTPUT) {
            return Ok(Self::Pipe(io::stdout().as_fd().try_clone_to_owned().map_err(classify)?.into()));
        }
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return OpenOptions::new().append(true).open(path).map(Self::Pipe).map_err(classify);
        }
        let file = OpenOptions::new().read(true).append(true).create(true).open(path).map_err(classify)?;
        if let Some(end) = locked(&file, || end_of_whole_items(&file)).map_err(classify)? {
            return Err(Error::setup(
                format!("from byte {end} on, the file holds no whole item"),
                format!(
                    "If a crash cut it off, run `truncate -s {end}` on it. Else set `output_stream` to another file."
                ),
            ));
        }
        sync_folder_of(path).map_err(classify)?;
        Ok(Self::File(file))
    }

    fn append(&mut self, items: &[u8]) -> Result<(), Error> {
        match self {
            // Part of an item may have gone out, so this cannot be tried again.
            Self::Pipe(pipe) => pipe.write_all(items).map_err(|error| {
                Error::from_source(ErrorKind::Setup, &error).with_remedy("Check the program that reads the stream.")
            }),
            Self::File(file) => locked(file, || append_or_undo(file, items)).map_err(classify),
        }
    }
}

/// Keeps other workers out of the file meanwhile.
fn locked<T>(file: &File, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    file.lock()?;
    let outcome = work();
    file.unlock().and(outcome)
}

fn append_or_undo(mut file: &File, items: &[u8]) -> io::Result<()> {
    let len = file.metadata()?.len();
    file.write_all(items).and_then(|()| file.sync_data()).or_else(|error| file.set_len(len).and(Err(error)))
}

/// Where the last whole item ends, if anything follows it.
fn end_of_whole_items(mut file: &File) -> io::Result<Option<u64>> {
    let (mut end, mut buffer) = (0, Vec::new());
    loop {
        // Doubling keeps a large item from being framed again and again.
        let wanted = buffer.len().max(MIN_READ_BYTES) as u64;
        if Read::take(&mut file, wanted).read_to_end(&mut buffer)? == 0 {
            return Ok((!buffer.is_empty()).then_some(end));
        }
        let mut whole = 0;
        while let Some(item) = split_item(&buffer[whole..]).transpose() {
            let Ok(item) = item else { return Ok(Some(end + whole as u64)) };
            whole += item.value.end;
        }
        end += buffer.drain(..whole).len() as u64;
    }
}

fn classify(error: io::Error) -> Error {
    match error.kind() {
        Io::NotFound
        | Io::PermissionDenied
        | Io::IsADirectory
        | Io::NotADirectory
        | Io::InvalidFilename
        | Io::InvalidInput
        | Io::ReadOnlyFilesystem
        | Io::Unsupported => Error::from_source(ErrorKind::Setup, &error)
            .with_remedy("Set `output_stream` to a file that this user may write to."),
        _ => Error::from_source(ErrorKind::Outage, &error),
    }
}
