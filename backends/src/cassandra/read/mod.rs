//! Gives the objects back, and mends them.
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
mod replace;
mod scan;

use async_trait::async_trait;
use replay_common::Error;
use replay_model::{Object, ObjectType, Swhid};
use replay_storage::{Access, Entry, Page, Range, Reader, Refusal, Storage, Stored};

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
