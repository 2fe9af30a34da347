//! Gives the objects back, and mends or removes them.
//!
//! An object's last row is always read before its parts. Those were written before it, so none can be overlooked.

mod by_id;
mod decode;
mod fields;
mod find;
mod get;
mod groups;
mod kept;
mod pages;
mod position;
mod remove;
mod replace;
mod scan;

use async_trait::async_trait;
use replay_common::Error;
use replay_model::{Object, ObjectType, Sha1, Swhid};
use replay_storage::{Access, Entry, Holdings, Page, Range, Reader, Refusal, Remover, Storage, Stored, Target};

use super::Cassandra;
use super::tables::*;

#[async_trait]
impl Reader for Cassandra {
    async fn check(&self, access: Access) -> Result<(), Error> {
        Storage::check(self, access).await
    }

    async fn get(&self, batch: &[Entry]) -> Result<Vec<Option<Stored>>, Error> {
        self.confirmed(|cluster| get::get(cluster, batch)).await
    }

    async fn find(&self, swhid: Swhid) -> Result<Vec<Stored>, Error> {
        self.confirmed(|cluster| find::find(cluster, swhid)).await
    }

    async fn holds(&self, swhids: &[Swhid]) -> Result<Vec<bool>, Error> {
        self.confirmed(|cluster| find::holds(cluster, swhids)).await
    }

    async fn find_by_sha1(&self, sha1: Sha1) -> Result<Option<Vec<Stored>>, Error> {
        self.confirmed(|cluster| find::find_by_sha1(cluster, sha1)).await.map(Some)
    }

    async fn scan(&self, object_type: ObjectType, range: Range, after: Option<&str>) -> Result<Page, Error> {
        let parse = |text| position::parse(object_type, range, text).ok_or_else(|| Page::bad_position(text));
        let after = after.map(parse).transpose()?;
        self.confirmed(|cluster| scan::scan(cluster, object_type, range, after.as_ref())).await
    }

    async fn replace(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.confirmed(|cluster| replace::replace(cluster, batch)).await
    }

    fn kept(&self, object: Object) -> Object {
        kept::kept(object)
    }
}

#[async_trait]
impl Remover for Cassandra {
    async fn check_removing(&self) -> Result<(), Error> {
        Storage::check(self, Access::Write).await
    }

    async fn holdings(&self, targets: &[Target]) -> Result<Holdings, Error> {
        self.confirmed(|cluster| remove::holdings(cluster, targets)).await
    }

    async fn delete(&self, targets: &[Target]) -> Result<(), Error> {
        self.confirmed(|cluster| remove::delete(cluster, targets)).await
    }

    fn leftovers(&self) -> &'static [&'static str] {
        remove::LEFTOVERS
    }
}

/// The table of a type's last rows.
fn table_of(object_type: ObjectType) -> &'static Table {
    match object_type {
        ObjectType::Origin => &ORIGIN,
        ObjectType::OriginVisit => &VISIT,
        ObjectType::OriginVisitStatus => &STATUS,
        ObjectType::Content => &CONTENT,
        ObjectType::SkippedContent => &SKIPPED,
        ObjectType::Directory => &DIRECTORY,
        ObjectType::Revision => &REVISION,
        ObjectType::Release => &RELEASE,
        ObjectType::Snapshot => &SNAPSHOT,
        ObjectType::MetadataAuthority => &AUTHORITY,
        ObjectType::MetadataFetcher => &FETCHER,
        ObjectType::RawExtrinsicMetadata => &METADATA,
        ObjectType::ExtId => &EXTID,
    }
}
