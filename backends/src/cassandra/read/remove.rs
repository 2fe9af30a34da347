//! Deletes objects for a takedown.
//!
//! An object's rows lie in several partitions, so they go in one logged batch, which the cluster finishes once it has
//! begun. Of an index, only the object's own row goes: another content may share the hash.

use replay_common::Error;
use replay_model::{ObjectType, SwhidKind};
use replay_storage::{Holdings, Target};

use super::find::{self, index_key, last_rows, through_index, under};
use super::pages::Pages;
use super::table_of;
use crate::cassandra::cluster::Cluster;
use crate::cassandra::queries::Query;
use crate::cassandra::row::Row;
use crate::cassandra::tables::*;

pub(super) const LEFTOVERS: &[&str] = &[
    "Edges in the `object_references` tables, the authorities and fetchers of metadata, and an origin's URL in \
     `skipped_content`.",
    "The deleted rows' bytes on disk, until their files are compacted, and in snapshots and backups. Repair the \
     keyspace within `gc_grace_seconds`, or a node that was down may bring them back.",
];

/// The last rows of the objects that go with a target, by type.
async fn rows_of(cluster: &Cluster, target: &Target) -> Result<Vec<(ObjectType, Vec<Row>)>, Error> {
    let (kind, mut found) = (target.swhid.kind, Vec::new());
    for &object_type in kind.object_types() {
        found.push((object_type, last_rows(cluster, object_type, &target.swhid.id).await?));
    }
    if kind.is_core() {
        let key = Row::new(&EXTID_BY_TARGET).with(kind.tag()).with(target.swhid.id);
        found.push((ObjectType::ExtId, through_index(cluster, &EXTID, key).await?));
    }
    if kind == SwhidKind::Origin {
        let stored_url = found.iter().flat_map(|(_, rows)| rows).next().map(|origin| origin.value(1).to_vec());
        // No partition has an empty key.
        let url = target.url.as_ref().map(|url| url.as_bytes().to_vec()).or(stored_url).filter(|url| !url.is_empty());
        for object_type in [ObjectType::OriginVisit, ObjectType::OriginVisitStatus] {
            let Some(url) = &url else { break };
            found.push((object_type, under(cluster, Row::new(table_of(object_type)).with(url)).await?));
        }
    }
    Ok(found)
}

pub(super) async fn holdings(cluster: &Cluster, targets: &[Target]) -> Result<Holdings, Error> {
    let objects_of = async |target| {
        let mut objects = Vec::new();
        for (object_type, rows) in rows_of(cluster, target).await? {
            objects.extend(find::objects(cluster, object_type, rows).await?);
        }
        Ok(objects)
    };
    let reads = Vec::from_iter(targets.iter().map(objects_of));
    Ok(Holdings { objects: cluster.run_all(&mut reads.into_iter()).await?.concat(), changed: Vec::new() })
}

pub(super) async fn delete(cluster: &Cluster, targets: &[Target]) -> Result<(), Error> {
    // One after another: two contents that share an index row would each leave it for the other.
    let (contents, others): (Vec<_>, Vec<_>) = targets.iter().partition(|it| it.swhid.kind == SwhidKind::Content);
    for target in contents {
        delete_one(cluster, target).await?;
    }
    let deletions = Vec::from_iter(others.into_iter().map(|target| delete_one(cluster, target)));
    cluster.run_all(&mut deletions.into_iter()).await.map(drop)
}

/// The target's own rows go last, so that a second call finds what a first one left.
async fn delete_one(cluster: &Cluster, target: &Target) -> Result<(), Error> {
    for (object_type, mut rows) in rows_of(cluster, target).await?.into_iter().rev() {
        let table = table_of(object_type);
        // Also where nothing is found: a crash may have left parts, and a replica outside the quorum may have the row.
        match (&target.url, table.key_len()) {
            (_, 1) => rows = vec![Row::new(table).with(target.swhid.id)],
            (Some(url), _) if (table == &VISIT || table == &STATUS) && !url.is_empty() => {
                rows = vec![Row::new(table).with(url)]
            }
            _ => {}
        }
        let columns = if table == &VISIT || table == &STATUS { table.partition_key.len() } else { table.key_len() };
        rows.dedup_by(|one, other| one.split_at(columns).0 == other.split_at(columns).0);
        for row in rows {
            let mut prefixes = vec![row.prefix(columns)];
            prefixes.extend(table.parts().map(|parts| Row::new(parts).with(row.first_value())));
            prefixes.extend(own_index_rows(cluster, &row).await?);
            let mut statements = Vec::new();
            for prefix in &prefixes {
                statements.push(cluster.statement(Query::DeleteUnder(prefix.values().count()), prefix.table).await?);
            }
            cluster.write_logged(statements, prefixes).await?;
        }
    }
    Ok(())
}

/// The keys of the index rows that lead to this row and to no other.
async fn own_index_rows(cluster: &Cluster, row: &Row) -> Result<Vec<Row>, Error> {
    let indexes: &[&'static Table] = match row.table {
        table if table == &METADATA => return Ok(vec![index_key(&METADATA_BY_ID, row)]),
        table if table == &CONTENT => {
            &[&CONTENT_BY_SHA1, &CONTENT_BY_SHA1_GIT, &CONTENT_BY_SHA256, &CONTENT_BY_BLAKE2S256]
        }
        table if table == &SKIPPED => {
            &[&SKIPPED_BY_SHA1, &SKIPPED_BY_SHA1_GIT, &SKIPPED_BY_SHA256, &SKIPPED_BY_BLAKE2S256]
        }
        table if table == &EXTID => &[&EXTID_BY_TARGET],
        _ => return Ok(Vec::new()),
    };
    let token = row.token().value();
    let neighbours =
        Pages::of_tokens(row.table, token, token).filtered(cluster, |other| other.key() != row.key()).await?;
    let is_shared = |key: &Row| neighbours.iter().any(|other| index_key(key.table, other).cells() == key.cells());
    let keys = indexes.iter().map(|index| index_key(index, row)).filter(|key| !is_shared(key));
    Ok(keys.map(|key| key.with(token.to_be_bytes())).collect())
}
