//! Reads the objects that a SWHID names.

use replay_common::Error;
use replay_model::{ObjectType, Swhid, SwhidKind};
use replay_storage::Stored;

use super::by_id::{self, Search};
use super::pages::Pages;
use super::{get, table_of};
use crate::cassandra::cluster::Cluster;
use crate::cassandra::row::Row;
use crate::cassandra::tables::{CONTENT_BY_SHA1_GIT, METADATA_BY_ID, SKIPPED_BY_SHA1_GIT, Table};

pub(super) async fn find(cluster: &Cluster, Swhid { kind, id }: Swhid) -> Result<Vec<Stored>, Error> {
    let object_type = match kind {
        SwhidKind::Content => {
            let mut found = contents(cluster, ObjectType::Content, &CONTENT_BY_SHA1_GIT, &id).await?;
            found.extend(contents(cluster, ObjectType::SkippedContent, &SKIPPED_BY_SHA1_GIT, &id).await?);
            return Ok(found);
        }
        SwhidKind::RawExtrinsicMetadata => return metadata(cluster, &id).await,
        SwhidKind::Directory => ObjectType::Directory,
        SwhidKind::Revision => ObjectType::Revision,
        SwhidKind::Release => ObjectType::Release,
        SwhidKind::Snapshot => ObjectType::Snapshot,
        SwhidKind::Origin => ObjectType::Origin,
    };
    objects(cluster, object_type, under(cluster, table_of(object_type), &id).await?).await
}

async fn contents(
    cluster: &Cluster,
    object_type: ObjectType,
    index: &'static Table,
    sha1_git: &[u8],
) -> Result<Vec<Stored>, Error> {
    let table = table_of(object_type);
    let column = table.key_columns().position(|column| column == "sha1_git").unwrap_or_default();
    let mut rows = Vec::new();
    for lead in under(cluster, index, sha1_git).await? {
        let Ok(token) = lead.value(1).try_into().map(i64::from_be_bytes) else { continue };
        let at_token = Pages::of_tokens(table, token, token);
        rows.extend(at_token.filtered(cluster, |row| row.value(column) == sha1_git).await?);
    }
    objects(cluster, object_type, rows).await
}

async fn metadata(cluster: &Cluster, id: &[u8]) -> Result<Vec<Stored>, Error> {
    let searches = under(cluster, &METADATA_BY_ID, id).await?.iter().filter_map(|it| Search::of(0, it)).collect();
    let rows = by_id::rows(cluster, searches).await?.into_iter().map(|(_, row)| row).collect();
    objects(cluster, ObjectType::RawExtrinsicMetadata, rows).await
}

async fn under(cluster: &Cluster, table: &'static Table, hash: &[u8]) -> Result<Vec<Row>, Error> {
    Pages::under(Row::new(table).with(hash)).filtered(cluster, |_| true).await
}

async fn objects(cluster: &Cluster, object_type: ObjectType, rows: Vec<Row>) -> Result<Vec<Stored>, Error> {
    let rows = Vec::from_iter(rows.into_iter().map(Some));
    Ok(get::objects(cluster, object_type, &rows).await?.into_iter().flatten().collect())
}
