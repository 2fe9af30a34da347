//! `cls: folder`: each object is the file `<path>/<type>/<SHA-256 of its key>`, which holds its msgpack.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use replay_storage::model::{ByteString, Key, Object, ObjectType, OriginVisitStatus, Reference};
use replay_storage::settings::{ConfigError, Section};
use replay_storage::{
    Access, BackendFactory, CheckedBatch, Entry, Error, ErrorKind, Refusal, Storage, async_trait, implied_by,
};
use sha2::{Digest, Sha256};

use crate::files;

/// It needs no connection, so it is its own factory.
#[derive(Clone)]
pub(crate) struct Folder {
    root: PathBuf,
}

impl BackendFactory for Folder {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self { root: keys.required("path")? })
    }

    fn describe(&self) -> String {
        self.root.display().to_string()
    }

    fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Storage for Folder {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let mut batch = CheckedBatch::new(batch);
        self.blocking(move |folder| {
            let types = batch.untyped_statuses().into_iter().map(|status| folder.visit_type(status));
            batch.set_visit_types(types.collect::<io::Result<_>>()?);
            let mut new = Vec::new();
            for object in batch.objects() {
                let implied = implied_by(object).unwrap_or_default();
                new.extend(implied.iter().chain([&**object]).map(|object| folder.file_of(object)));
            }
            files::write_new(&folder.root, &new)?;
            Ok(batch.into_refusals())
        })
        .await
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let paths: Vec<PathBuf> = batch.iter().map(|object| self.path(object.object_type(), &object.key())).collect();
        self.blocking(move |folder| {
            // A folder that is gone must not pass for one that is empty.
            fs::read_dir(&folder.root)?;
            let exists = paths.iter().map(|path| path.try_exists()).collect::<io::Result<Vec<bool>>>()?;
            Ok((0..paths.len()).filter(|&index| !exists[index]).collect())
        })
        .await
    }

    /// A file can be seen before it is durable, so none may be left out of `add`.
    async fn to_add(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        Ok((0..batch.len()).collect())
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        let file = |edge: &Reference| self.root.join("references").join(format!("{} {}", edge.source, edge.target));
        let new: Vec<_> = edges.iter().map(|edge| (file(edge), Vec::new())).collect();
        self.blocking(move |folder| files::write_new(&folder.root, &new)).await
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        self.blocking(move |folder| match access {
            Access::Read => fs::read_dir(&folder.root).map(drop),
            Access::Write => tempfile::tempfile_in(&folder.root).map(drop),
        })
        .await
    }
}

impl Folder {
    /// The key is hashed, as it may be a URL of any length.
    fn path(&self, object_type: ObjectType, key: &Key) -> PathBuf {
        self.root.join(object_type.name()).join(hex::encode(Sha256::digest(key.as_bytes())))
    }

    fn file_of(&self, object: &Object) -> (PathBuf, Vec<u8>) {
        let mut bytes = Vec::new();
        object.encode(&mut bytes);
        (self.path(object.object_type(), &object.key()), bytes)
    }

    /// `None` if the status's visit is not stored.
    fn visit_type(&self, status: &OriginVisitStatus) -> io::Result<Option<ByteString>> {
        let bytes = match fs::read(self.path(ObjectType::OriginVisit, &status.visit_key())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        let visit = Object::decode(ObjectType::OriginVisit, &bytes.into()).map_err(io::Error::other)?;
        Ok(visit.as_origin_visit().map(|visit| visit.visit_type.clone()))
    }

    /// Files block, so they get a thread of their own.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let folder = self.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&folder)).await;
        let outcome = outcome.map_err(|error| Error::from_source(ErrorKind::Setup, &error))?;
        outcome.map_err(|error| files::classify(&error).context(format!("the folder {}", self.root.display())))
    }
}
