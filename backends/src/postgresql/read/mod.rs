//! Gives objects back, and replaces or [`remove`]s them.
//!
//! A call reads in one [`view`] of the database. A [`lookup`] or a [`scan`] fetches the [`record`] of each object's own
//! row, as its type's [`layouts`] say. [`assemble`] adds its [`links`] and the [`shared`] rows that these point at.

mod assemble;
mod blocks;
mod kept;
mod layouts;
mod links;
mod lookup;
mod position;
mod record;
mod remove;
mod scan;
mod shared;
mod view;

use async_trait::async_trait;
use futures::FutureExt;
use replay_common::Error;
use replay_model::{Object, ObjectType, Sha1, Swhid};
use replay_storage::{Access, Entry, Page, Range, Reader, Refusal, Stored};

use self::layouts::Layout;
use self::position::Position;
pub(super) use self::remove::PostgresqlRemover;
use self::scan::Wanted;
use self::view::read;
use super::{Postgresql, add_method, check, objects};

pub(super) struct PostgresqlReader(pub(super) Postgresql);

#[async_trait]
impl Reader for PostgresqlReader {
    async fn check(&self, access: Access) -> Result<(), Error> {
        check::check(&self.0.pool, access).await?;
        if access == Access::Write {
            check::check_replacing(&self.0.pool).await?;
        }
        Ok(())
    }

    async fn get(&self, batch: &[Entry]) -> Result<Vec<Option<Stored>>, Error> {
        let Some(first) = batch.first() else { return Ok(Vec::new()) };
        read(&self.0.pool, |view| lookup::get(view, Layout::of(first.object_type()), batch).boxed()).await
    }

    async fn find(&self, swhid: Swhid) -> Result<Vec<Stored>, Error> {
        read(&self.0.pool, |view| lookup::find(view, swhid).boxed()).await
    }

    async fn holds(&self, swhids: &[Swhid]) -> Result<Vec<bool>, Error> {
        read(&self.0.pool, |view| lookup::holds(view, swhids).boxed()).await
    }

    async fn find_by_sha1(&self, sha1: Sha1) -> Result<Option<Vec<Stored>>, Error> {
        let (layout, hashes) = (Layout::of(ObjectType::Content), vec![sha1.to_vec()]);
        read(&self.0.pool, |view| lookup::matching(view, layout, "sha1 = $1[1]", hashes).boxed()).await.map(Some)
    }

    async fn scan(&self, object_type: ObjectType, range: Range, after: Option<&str>) -> Result<Page, Error> {
        let layout = Layout::of(object_type);
        let start = match after {
            Some(text) => Position::parse(layout, range, text).ok_or_else(|| Page::bad_position(text))?,
            None => Position::first(layout, range),
        };
        let mut wanted = Wanted::Objects(Page::OBJECTS);
        loop {
            let (start, now) = (start.clone(), wanted.clone());
            match read(&self.0.pool, |view| scan::page(view, layout, range, start, now).boxed()).await {
                Err(error) => wanted = wanted.after(&error).ok_or(error)?,
                page => return page,
            }
        }
    }

    async fn replace(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let Some(object_type) = batch.first().map(|object| object.object_type()) else { return Ok(Vec::new()) };
        let method = add_method(object_type);
        // A remembered id may be that of the very row that is damaged.
        self.0.incarnation.forget_any();
        let batch = self.0.checked(batch, &method).await?;
        let objects = &Vec::from_iter(batch.objects().iter().map(|object| &**object));
        if !objects.is_empty() {
            self.0
                .call(&method, |writer| {
                    async move {
                        objects::replace(writer, object_type, objects).await?;
                        writer.await_standbys().await
                    }
                    .boxed()
                })
                .await?;
        }
        Ok(batch.into_refusals())
    }

    fn kept(&self, object: Object) -> Object {
        kept::kept(object)
    }

    fn shares_persons(&self) -> bool {
        true
    }
}
