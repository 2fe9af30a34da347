//! Finds extrinsic metadata by id. The index gives a target and an authority but no date, so all their rows are read.

use foldhash::HashMap;
use replay_common::Error;

use super::pages::Pages;
use crate::cassandra::cluster::Cluster;
use crate::cassandra::row::Row;
use crate::cassandra::tables::METADATA;

pub(super) const ID_COLUMN: usize = 4;

pub(super) struct Search {
    /// Marks the rows that are found.
    owner: usize,
    /// The target, and the authority's type and URL.
    prefix: Row,
    id: Vec<u8>,
}

impl Search {
    /// Where a row of the index leads, unless no row could be there.
    pub(super) fn of(owner: usize, index: &Row) -> Option<Self> {
        let prefix = index.values().skip(1).try_fold(Row::new(&METADATA), |row, value| Some(row.with(value?)))?;
        Some(Self { owner, prefix: prefix.checked().ok()?, id: index.first_value().to_vec() })
    }
}

/// Searches with the same target and authority share one read.
pub(super) async fn rows(cluster: &Cluster, mut searches: Vec<Search>) -> Result<Vec<(usize, Row)>, Error> {
    searches.sort_by(|one, other| one.prefix.cells().cmp(other.prefix.cells()));
    let alike = searches.chunk_by(|one, other| one.prefix.cells() == other.prefix.cells());
    let reads = Vec::from_iter(alike.map(|searches| read(cluster, searches)));
    Ok(cluster.run_all(&mut reads.into_iter()).await?.into_iter().flatten().collect())
}

async fn read(cluster: &Cluster, searches: &[Search]) -> Result<Vec<(usize, Row)>, Error> {
    let mut owners = HashMap::<&[u8], Vec<usize>>::default();
    for search in searches {
        owners.entry(&search.id).or_default().push(search.owner);
    }
    let mut pages = Pages::under(searches[0].prefix.clone());
    let mut found = Vec::new();
    while let Some(page) = pages.next(cluster).await? {
        for row in page {
            let owners = owners.get(row.value(ID_COLUMN)).into_iter().flatten();
            found.extend(owners.map(|owner| (*owner, row.clone())));
        }
    }
    Ok(found)
}
