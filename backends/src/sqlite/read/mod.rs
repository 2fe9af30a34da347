//! Gives the file's objects back, and replaces or removes them.

mod cells;
mod connections;
mod lookup;
mod objects;
mod position;
mod remove;
mod scan;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use connections::Connections;
use replay_common::{Error, ErrorKind};
use replay_model::{ObjectType, Sha1, Swhid};
use replay_storage::{Access, Entry, Holdings, Page, Range, Reader, Refusal, Remover, Stored, Target};
use rusqlite::Connection;

use super::queries;

pub(super) struct SqliteReader {
    connections: Arc<Connections>,
    sizes: Arc<scan::TableSizes>,
}

impl SqliteReader {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { connections: Arc::new(Connections::new(path)), sizes: Arc::default() }
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let connections = self.connections.clone();
        let outcome = tokio::task::spawn_blocking(move || connections.run(work)).await;
        outcome
            .map_err(|error| Error::from_source(ErrorKind::Setup, &error).context("the SQLite thread has stopped"))?
    }
}

#[async_trait]
impl Reader for SqliteReader {
    async fn check(&self, access: Access) -> Result<(), Error> {
        self.run(move |connection| queries::check(connection, access)).await
    }

    async fn get(&self, batch: &[Entry]) -> Result<Vec<Option<Stored>>, Error> {
        let batch = batch.to_vec();
        self.run(move |connection| lookup::get(&*connection.transaction()?, &batch)).await
    }

    async fn find(&self, swhid: Swhid) -> Result<Vec<Stored>, Error> {
        self.run(move |connection| lookup::find(&*connection.transaction()?, swhid)).await
    }

    async fn holds(&self, swhids: &[Swhid]) -> Result<Vec<bool>, Error> {
        let swhids = swhids.to_vec();
        self.run(move |connection| lookup::holds(&*connection.transaction()?, &swhids)).await
    }

    async fn find_by_sha1(&self, sha1: Sha1) -> Result<Option<Vec<Stored>>, Error> {
        self.run(move |connection| lookup::find_by_sha1(&*connection.transaction()?, sha1)).await.map(Some)
    }

    async fn scan(&self, object_type: ObjectType, range: Range, after: Option<&str>) -> Result<Page, Error> {
        let parse = |text| position::Position::parse(object_type, text).ok_or_else(|| Page::bad_position(text));
        let (after, sizes) = (after.map(parse).transpose()?, self.sizes.clone());
        self.run(move |connection| scan::page(&*connection.transaction()?, object_type, range, after, &sizes)).await
    }

    async fn replace(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let batch = batch.to_vec();
        self.run(move |connection| queries::replace(connection, &batch)).await
    }
}

#[async_trait]
impl Remover for SqliteReader {
    async fn check_removing(&self) -> Result<(), Error> {
        self.check(Access::Write).await
    }

    async fn holdings(&self, targets: &[Target]) -> Result<Holdings, Error> {
        let targets = targets.to_vec();
        self.run(move |connection| remove::holdings(&*connection.transaction()?, &targets)).await
    }

    async fn delete(&self, targets: &[Target]) -> Result<(), Error> {
        let targets = targets.to_vec();
        self.run(move |connection| remove::delete(connection, &targets)).await
    }

    fn leftovers(&self) -> &'static [&'static str] {
        remove::LEFTOVERS
    }
}
