//! Lists a table of last rows in the ring's order, and the table of their parts beside it.

use std::collections::VecDeque;

use replay_common::Error;
use replay_model::ObjectType;
use replay_storage::{Page, Range};

use super::decode::{self, Parts};
use super::pages::Pages;
use super::{position, table_of};
use crate::cassandra::cluster::Cluster;
use crate::cassandra::queries::Query;
use crate::cassandra::row::Row;

pub(super) async fn scan(
    cluster: &Cluster,
    object_type: ObjectType,
    range: Range,
    after: Option<&Row>,
) -> Result<Page, Error> {
    let (first, last) = (position::token(range.first), position::token(range.last));
    let reads = match after {
        Some(key) => reads_after(cluster, key, last).await?,
        None => vec![Pages::of_tokens(table_of(object_type), first, last)],
    };
    let (mut objects, mut bytes) = (Vec::new(), 0);
    for mut read in reads {
        while let Some(rows) = read.next(cluster).await? {
            let mut beside = PartsBeside::new(&rows);
            for row in &rows {
                let parts = match &mut beside {
                    Some(beside) => beside.take(cluster, row).await?,
                    None => Parts::default(),
                };
                objects.push(decode::object(object_type, row, &parts));
                bytes += row.cells().len() + parts.size();
                if objects.len() >= Page::OBJECTS || bytes >= Page::BYTES {
                    let done = range.share_before(position::place(row));
                    return Ok(Page { objects, next: Some(position::of(row)), done });
                }
            }
        }
    }
    Ok(Page { objects, next: None, done: 1.0 })
}

/// The rest of the key's partition, the later partitions that share its token, and the later tokens.
async fn reads_after(cluster: &Cluster, key: &Row, last: i64) -> Result<Vec<Pages>, Error> {
    let (table, token) = (key.table, key.token().value());
    let mut reads = Vec::new();
    if !table.clustering_key.is_empty() {
        reads.push(Pages::new(Query::After, key.clone()));
    }
    let sharing = Pages::new(Query::PartitionsAt, Row::new(table).with(token.to_be_bytes()));
    for row in sharing.filtered(cluster, |row| row.partition() > key.partition()).await? {
        reads.push(Pages::under(row.prefix(table.partition_key.len())));
    }
    reads.extend(token.checked_add(1).map(|next| Pages::of_tokens(table, next, last)));
    Ok(reads)
}

/// The parts of some neighbouring objects. They have the objects' tokens, so one read brings them in the same order.
struct PartsBeside {
    pages: Pages,
    unread: VecDeque<Row>,
}

impl PartsBeside {
    fn new(rows: &[Row]) -> Option<Self> {
        let (first, last) = (rows.first()?, rows.last()?);
        let pages = Pages::of_tokens(first.table.parts()?, first.token().value(), last.token().value());
        Some(Self { pages, unread: VecDeque::new() })
    }

    /// Passes over the parts that have no last row, as a crash leaves them.
    async fn take(&mut self, cluster: &Cluster, object: &Row) -> Result<Parts, Error> {
        let (token, id) = (object.token().value(), object.first_value());
        let mut parts = Parts::default();
        loop {
            while let Some(part) = self.unread.front() {
                if part.first_value() == id {
                    parts.push(part);
                } else if (part.token().value(), part.first_value()) > (token, id) {
                    return Ok(parts);
                }
                self.unread.pop_front();
            }
            match self.pages.next(cluster).await? {
                Some(rows) => self.unread = rows.into(),
                None => return Ok(parts),
            }
        }
    }
}
