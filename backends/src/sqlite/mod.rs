//! The embedded backend: one file, with a table per object type.

mod error;
mod file;
mod queries;
mod read;
mod rows;

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use async_trait::async_trait;
use replay_common::settings::{ConfigError, Section};
use replay_common::{Error, ErrorKind};
use replay_model::Reference;
use replay_storage::{
    Access, BackendFactory, Check, Entry, Noop, Reader, Refusal, Remover, Storage, WRITABLE, check_file,
};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::hashed_names::HashedNames;

#[derive(Debug)]
pub(crate) struct Config {
    path: PathBuf,
}

impl Config {
    /// Whether first use would create the schema.
    fn is_new(&self) -> bool {
        !self.path.metadata().is_ok_and(|metadata| metadata.len() > 0)
    }
}

impl BackendFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let path: PathBuf = keys.required("db")?;
        if path == Path::new(":memory:") {
            return Err(keys.error("db", "expected a file; to keep nothing on disk, use `cls: memory`"));
        }
        Ok(Self { path })
    }

    fn describe(&self) -> String {
        self.path.display().to_string()
    }

    fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        let (tasks, inbox) = mpsc::channel::<Task>();
        let mut file = file::File::new(self.path.clone());
        let work = move || inbox.into_iter().for_each(|task| task(&mut file));
        let thread = std::thread::Builder::new().name("sqlite".into()).spawn(work);
        let thread =
            thread.map_err(|error| Error::from_source(ErrorKind::Setup, &error).context("cannot start a thread"))?;
        Ok(Arc::new(Sqlite { tasks, hashed_names: Arc::default(), _thread: JoinOnDrop(Some(thread)) }))
    }

    fn open_for_lookups(&self) -> Result<Arc<dyn Storage>, Error> {
        if self.is_new() { Ok(Arc::new(Noop)) } else { self.open() }
    }

    fn open_reader(&self) -> Result<Option<Arc<dyn Reader>>, Error> {
        Ok(Some(Arc::new(read::SqliteReader::new(self.path.clone()))))
    }

    fn open_remover(&self) -> Result<Option<Arc<dyn Remover>>, Error> {
        Ok(Some(Arc::new(read::SqliteReader::new(self.path.clone()))))
    }

    fn check(&self, _: bool) -> Check<'_> {
        Box::pin(async {
            if self.is_new() {
                check_file(&self.path, "db")
            } else {
                self.open()?.check(Access::Write).await.and(Ok(WRITABLE))
            }
        })
    }
}

type Task = Box<dyn FnOnce(&mut file::File) + Send>;

/// SQLite blocks and has one writer at a time, so one thread does all the work.
struct Sqlite {
    /// Dropped first, which ends the thread.
    tasks: mpsc::Sender<Task>,
    hashed_names: Arc<HashedNames>,
    _thread: JoinOnDrop,
}

/// Closing the file folds its write-ahead log into it, so that the one file can be copied.
struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Sqlite {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        // If the thread is gone, so is `reply`, and that is reported below.
        let _ = self.tasks.send(Box::new(move |file| {
            if !reply.is_closed() {
                let _ = reply.send(file.run(work));
            }
        }));
        answer.await.unwrap_or_else(|_| Err(Error::setup("the SQLite thread has stopped", "Start the worker again.")))
    }
}

#[async_trait]
impl Storage for Sqlite {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let (batch, hashed_names) = (batch.to_vec(), self.hashed_names.clone());
        self.run(move |connection| queries::add(connection, &batch, &hashed_names)).await
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let batch = batch.to_vec();
        self.run(move |connection| queries::missing(connection, &batch, None)).await
    }

    async fn to_add(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let (batch, hashed_names) = (batch.to_vec(), self.hashed_names.clone());
        self.run(move |connection| queries::missing(connection, &batch, Some(&hashed_names))).await
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        let edges = edges.to_vec();
        self.run(move |connection| queries::add_references(connection, &edges)).await
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        self.run(move |connection| queries::check(connection, access)).await
    }
}
