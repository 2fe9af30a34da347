//! Reads the objects that a SWHID or a hash names.

use replay_common::Error;
use replay_model::{ObjectType, Sha1, Swhid};
use replay_storage::Stored;

use super::by_id::{self, Search};
use super::pages::Pages;
use super::{get, table_of};
use crate::cassandra::cluster::Cluster;
use crate::cassandra::row::Row;
use crate::cassandra::tables::*;

pub(super) async fn find(cluster: &Cluster, Swhid { kind, id }: Swhid) -> Result<Vec<Stored>, Error> {
    let mut found = Vec::new();
    for &object_type in kind.object_types() {
        found.extend(objects(cluster, object_type, last_rows(cluster, object_type, &id).await?).await?);
    }
    Ok(found)
}

pub(super) async fn holds(cluster: &Cluster, swhids: &[Swhid]) -> Result<Vec<bool>, Error> {
    let holds = async |(place, swhid): (usize, Swhid)| {
        for &object_type in swhid.kind.object_types() {
            if !last_rows(cluster, object_type, &swhid.id).await?.is_empty() {
                return Ok((place, true));
            }
        }
        Ok((place, false))
    };
    let lookups = Vec::from_iter(swhids.iter().copied().enumerate().map(holds));
    let mut answers = cluster.run_all(&mut lookups.into_iter()).await?;
    answers.sort_unstable();
    Ok(answers.into_iter().map(|(_, is_stored)| is_stored).collect())
}

pub(super) async fn find_by_sha1(cluster: &Cluster, sha1: Sha1) -> Result<Vec<Stored>, Error> {
    let rows = through_index(cluster, &CONTENT, Row::new(&CONTENT_BY_SHA1).with(sha1)).await?;
    objects(cluster, ObjectType::Content, rows).await
}

/// Of the objects of a type whose SWHID has this hash.
pub(super) async fn last_rows(cluster: &Cluster, object_type: ObjectType, hash: &[u8]) -> Result<Vec<Row>, Error> {
    let (table, key) = (table_of(object_type), |table| Row::new(table).with(hash));
    match object_type {
        ObjectType::Content => through_index(cluster, table, key(&CONTENT_BY_SHA1_GIT)).await,
        ObjectType::SkippedContent => through_index(cluster, table, key(&SKIPPED_BY_SHA1_GIT)).await,
        ObjectType::RawExtrinsicMetadata => {
            let searches =
                under(cluster, key(&METADATA_BY_ID)).await?.iter().filter_map(|it| Search::of(0, it)).collect();
            Ok(by_id::rows(cluster, searches).await?.into_iter().map(|(_, row)| row).collect())
        }
        _ => under(cluster, key(table)).await,
    }
}

/// The rows of `table` that have the values of `key`, which is a partition key of one of its indexes.
pub(super) async fn through_index(cluster: &Cluster, table: &'static Table, key: Row) -> Result<Vec<Row>, Error> {
    let mut rows = Vec::new();
    for lead in under(cluster, key.clone()).await? {
        let token = lead.value(key.table.partition_key.len());
        let Ok(token) = token.try_into().map(i64::from_be_bytes) else { continue };
        let has_key = |row: &Row| index_key(key.table, row).cells() == key.cells();
        rows.extend(Pages::of_tokens(table, token, token).filtered(cluster, has_key).await?);
    }
    Ok(rows)
}

/// The partition of an index that leads to a row.
pub(super) fn index_key(index: &'static Table, row: &Row) -> Row {
    let value_of = |name: &&str| row.table.key_columns().position(|column| column == *name).map(|at| row.value(at));
    index.partition_key.iter().map(value_of).fold(Row::new(index), Row::with_optional)
}

pub(super) async fn under(cluster: &Cluster, prefix: Row) -> Result<Vec<Row>, Error> {
    Pages::under(prefix).filtered(cluster, |_| true).await
}

pub(super) async fn objects(cluster: &Cluster, object_type: ObjectType, rows: Vec<Row>) -> Result<Vec<Stored>, Error> {
    let rows = Vec::from_iter(rows.into_iter().map(Some));
    Ok(get::objects(cluster, object_type, &rows).await?.into_iter().flatten().collect())
}
