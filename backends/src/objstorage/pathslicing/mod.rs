//! `cls: pathslicing`: a file for each content, in folders that are cut from its name.

mod slicing;
mod tree;

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use replay_common::settings::{ConfigError, Section};
use replay_common::{Error, ErrorKind};
use replay_storage::Access;
use replay_storage::objstorage::{Chunks, Compression, FileId, Layout, ObjStorage, ObjStorageFactory, Payload};
use slicing::Slicing;
use tree::Tree;

const CHUNK: u64 = 256 << 10;
/// A large file goes to disk in steps, so that its last sync does not outlast the caller's deadline.
const SYNC_EVERY: usize = 256 << 20;

#[derive(Clone)]
pub(crate) struct Config {
    root: PathBuf,
    slicing: Slicing,
    layout: Layout,
}

impl ObjStorageFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let (root, slicing) = (keys.required("root")?, keys.or_default("slicing")?);
        Ok(Self { root, slicing, layout: Layout::read(keys, Compression::Gzip)? })
    }

    fn describe(&self) -> String {
        format!("{}, slicing \"{}\", {}", self.root.display(), self.slicing, self.layout)
    }

    fn open(&self) -> Result<Arc<dyn ObjStorage>, Error> {
        Ok(Arc::new(PathSlicing { tree: Arc::new(Tree::new(self.root.clone())), config: self.clone() }))
    }
}

struct PathSlicing {
    config: Config,
    tree: Arc<Tree>,
}

fn classify(error: &io::Error) -> Error {
    use io::ErrorKind::*;
    match error.kind() {
        PermissionDenied => Error::setup(error.to_string(), "Give this user the rights to `root` and all below it."),
        // Something else is in the file's place.
        IsADirectory | NotADirectory | FileTooLarge => Error::from_source(ErrorKind::Refused, error),
        StorageFull | QuotaExceeded | ReadOnlyFilesystem | StaleNetworkFileHandle | NotFound => {
            Error::from_source(ErrorKind::Outage, error)
        }
        _ => Error::from_source(ErrorKind::Suspect, error),
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten().map_err(|error| classify(&error))
}

fn next_chunk(file: &std::fs::File) -> io::Result<Bytes> {
    let mut chunk = Vec::with_capacity(file.metadata()?.len().min(CHUNK) as usize);
    file.take(CHUNK).read_to_end(&mut chunk).map(|_| chunk.into())
}

impl PathSlicing {
    /// Runs `work` with the file's path below the root.
    async fn at<T: Send + 'static>(
        &self,
        id: &FileId,
        work: impl FnOnce(&Tree, PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (tree, path) = (self.tree.clone(), self.config.slicing.path_of(&id.hex(self.config.layout.primary_hash)?));
        let whole = self.config.root.join(&path);
        blocking(move || work(&tree, path)).await.map_err(|error| error.context(whole.display().to_string()))
    }
}

#[async_trait]
impl ObjStorage for PathSlicing {
    fn compression(&self) -> Compression {
        self.config.layout.compression
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        let (root, tree) = (self.config.root.clone(), self.tree.clone());
        if !blocking(move || Ok(root.is_dir() && tree.check_root().is_ok())).await? {
            let message = format!("{} is no folder", self.config.root.display());
            return Err(Error::setup(message, "Make or mount the folder that `root` names."));
        }
        let root = self.config.root.clone();
        let tried =
            blocking(move || if access == Access::Write { tempfile::tempfile_in(root).map(drop) } else { Ok(()) });
        tried.await.map_err(|error| error.context(self.config.root.display().to_string()))
    }

    async fn contains(&self, id: &FileId) -> Result<bool, Error> {
        self.at(id, |tree, path| tree.contains(&path)).await
    }

    async fn read(&self, id: &FileId) -> Result<Option<Chunks>, Error> {
        let open =
            |tree: &Tree, path: PathBuf| tree.open(&path)?.map(|file| Ok((next_chunk(&file)?, file))).transpose();
        let Some((first, file)) = self.at(id, open).await? else { return Ok(None) };
        let go_on = |chunk: &Bytes, file| (chunk.len() as u64 == CHUNK).then_some(file);
        let rest = stream::try_unfold(go_on(&first, file), move |file| async move {
            let Some(file) = file else { return Ok(None) };
            blocking(move || next_chunk(&file).map(|chunk| Some((chunk.clone(), go_on(&chunk, file))))).await
        });
        Ok(Some(stream::iter([Ok(first)]).chain(rest).boxed()))
    }

    async fn write(&self, id: &FileId, payload: Payload, replaces: bool) -> Result<(), Error> {
        let mut chunks = match payload {
            Payload::Stream(_, chunks) => chunks,
            Payload::Whole(bytes) => {
                let write = move |tree: &Tree, path: PathBuf| {
                    let mut draft = tree.draft(&path)?;
                    draft.write_all(&bytes).and_then(|()| tree.publish(draft, &path, replaces))
                };
                return self.at(id, write).await;
            }
        };
        let (mut draft, mut unsynced) = (self.at(id, |tree, path| tree.draft(&path)).await?, 0);
        while let Some(chunk) = chunks.try_next().await? {
            unsynced += chunk.len();
            let syncs = unsynced >= SYNC_EVERY;
            unsynced %= SYNC_EVERY;
            let append = move |_: &Tree, _| {
                draft.write_all(&chunk)?;
                if syncs { draft.as_file().sync_data().and(Ok(draft)) } else { Ok(draft) }
            };
            draft = self.at(id, append).await?;
        }
        self.at(id, move |tree, path| tree.publish(draft, &path, replaces)).await
    }

    async fn delete(&self, id: &FileId) -> Result<(), Error> {
        self.at(id, |tree, path| tree.delete(&path)).await
    }
}
