//! What the engine writes to during a fill.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use replay_common::{Error, ErrorKind};
use replay_model::{Object, Person, Reference};
use replay_storage::{Access, CheckedBatch, Entry, Refusal, Storage};

use super::stage::Stage;
use crate::postgresql::client::Statement;
use crate::postgresql::fill::keys::Dictionary;
use crate::postgresql::rows::Rows;
use crate::postgresql::wire::Row;
use crate::postgresql::{Postgresql, columns, limits, sql};

/// An index holds about 2,700 bytes of a row. Whether more fit depends on how the server compresses them.
const SURELY_FITS: usize = 2000;

/// Stages the objects of the large types, and stores the others as a worker does.
pub(in crate::postgresql::fill) struct WindowStorage {
    pub(in crate::postgresql::fill) ordinary: Postgresql,
    /// The open window, or why there is none.
    stage: Arc<Mutex<Result<Stage, Error>>>,
}

fn no_window() -> Error {
    Error::setup("the fill has no open window", "Run the command again.")
}

impl WindowStorage {
    pub(in crate::postgresql::fill) fn new(ordinary: Postgresql) -> Self {
        Self { ordinary, stage: Arc::new(Mutex::new(Err(no_window()))) }
    }

    pub(in crate::postgresql::fill) fn open(&self, stage: Stage) {
        *self.stage.lock() = Ok(stage);
    }

    pub(in crate::postgresql::fill) fn close(&self) -> Result<Stage, Error> {
        std::mem::replace(&mut *self.stage.lock(), Err(no_window()))
    }

    /// Fails as the index would, which is built too late to refuse an object.
    async fn try_long_rows(&self, objects: &[Entry]) -> Result<(), Error> {
        let mut rows = Rows::default();
        objects.iter().for_each(|object| push_long_rows(&mut rows, object));
        let mut rows: Vec<Row> = rows.to_vec().into_iter().zip(0..).map(|(row, id)| row.with_id(id)).collect();
        if rows.is_empty() {
            return Ok(());
        }
        rows.sort_by_key(|row| row.table);
        let mut statements = vec![Statement::script("SET LOCAL search_path = replay_fill")];
        for rows in rows.chunk_by(|one, next| one.table == next.table) {
            let empty = format!("DELETE FROM replay_fill.{}", rows[0].table.shape().name);
            statements.extend([sql::copy(rows[0].table, rows), Statement::script(empty)]);
        }
        Ok(self.ordinary.pool.session(&[]).await?.transaction(statements).await.map(drop)?)
    }
}

fn push_long_rows(rows: &mut Rows, object: &Object) {
    let persons = match object {
        Object::Directory(directory) => {
            let long = directory.entries.iter().filter(|entry| entry.name.len() > SURELY_FITS);
            return long.for_each(|entry| _ = columns::entry(rows, &entry));
        }
        Object::Revision(revision) => [&revision.author, &revision.committer],
        Object::Release(release) => [&release.author, &None],
        _ => return,
    };
    let is_long =
        |it: &&Person| [&it.fullname].into_iter().chain(&it.name).chain(&it.email).any(|it| it.len() > SURELY_FITS);
    persons.into_iter().flatten().filter(is_long).for_each(|person| _ = columns::person(rows, person));
}

fn dictionary_of(batch: &[Entry]) -> Option<Dictionary> {
    Dictionary::of(batch.first()?.object_type())
}

#[async_trait]
impl Storage for WindowStorage {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let Some(dictionary) = dictionary_of(batch) else { return self.ordinary.add(batch).await };
        let mut batch = CheckedBatch::new(batch);
        batch.require(limits::check);
        self.try_long_rows(batch.objects()).await?;
        let (slot, objects) = (self.stage.clone(), batch.objects().to_vec());
        let staging = tokio::task::spawn_blocking(move || {
            // An error takes the window's place, so that no half object is ever stored.
            let mut slot = slot.lock();
            *slot = std::mem::replace(&mut *slot, Err(no_window())).and_then(|mut stage| {
                stage.add(dictionary, &objects).map_err(|error| stage.scratch.error(&error))?;
                Ok(stage)
            });
            slot.as_ref().map(drop).map_err(Error::clone)
        });
        match staging.await.map_err(|error| Error::from_source(ErrorKind::Setup, &error))? {
            Ok(()) => Ok(batch.into_refusals()),
            Err(error) if error.kind() == ErrorKind::Setup => Err(error),
            // It must end the window, and not be waited out.
            Err(error) => Err(Error::setup(error.to_string(), "Run the command again.")),
        }
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        match dictionary_of(batch) {
            Some(_) => Ok((0..batch.len()).collect()),
            None => self.ordinary.missing(batch).await,
        }
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        self.ordinary.add_references(edges).await
    }

    /// The fill has checked more than this would.
    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }
}
