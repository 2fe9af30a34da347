//! The rows of a read, a page at a time.

use std::ops::ControlFlow;

use replay_common::Error;
use scylla::deserialize::row::ColumnIterator;
use scylla::response::PagingState;
use scylla::response::query_result::QueryRowsResult;

use crate::cassandra::cluster::Cluster;
use crate::cassandra::errors;
use crate::cassandra::queries::Query;
use crate::cassandra::routing::Replica;
use crate::cassandra::row::Row;
use crate::cassandra::tables::Table;

/// The server counts a page in rows. So the first is short, and the others follow the size of the rows last seen.
const PAGE_BYTES: usize = 512 << 10;
const GROWTH: usize = 4;

/// The rows of the first page, and of the longest.
fn page_rows(table: &Table) -> (u16, u16) {
    if table.has_large_rows() { (8, 256) } else { (512, 2048) }
}

/// It lasts for one call only: no position is made of the driver's paging state.
pub(super) struct Pages {
    query: Query,
    values: Row,
    replica: Replica,
    rows: u16,
    /// `None` after the last page.
    next: Option<PagingState>,
}

impl Pages {
    /// Reads the table of `values`.
    pub(super) fn new(query: Query, values: Row) -> Self {
        Self { query, rows: page_rows(values.table).0, values, replica: None, next: Some(PagingState::start()) }
    }

    /// The rows whose keys start with these columns.
    pub(super) fn under(prefix: Row) -> Self {
        Self::new(Query::Under(prefix.values().count()), prefix)
    }

    /// Both ends are included.
    pub(super) fn of_tokens(table: &'static Table, first: i64, last: i64) -> Self {
        // No partition has the lowest token, and as an upper bound it would mean none.
        let first = first.max(i64::MIN + 1);
        let pages = Self::new(Query::Tokens, Row::new(table).with(first.to_be_bytes()).with(last.to_be_bytes()));
        if first <= last { pages } else { Self { next: None, ..pages } }
    }

    pub(super) fn at(self, replica: Replica) -> Self {
        Self { replica, ..self }
    }

    /// A page may be empty though more follow.
    pub(super) async fn next(&mut self, cluster: &Cluster) -> Result<Option<Vec<Row>>, Error> {
        let Some(from) = self.next.clone() else { return Ok(None) };
        let table = self.values.table;
        let statement = cluster.statement(self.query, table).await?;
        let (reply, next) = cluster.read_page(&statement, &self.values, self.replica.clone(), self.rows, from).await?;
        self.next = match next.into_paging_control_flow() {
            ControlFlow::Continue(state) => Some(state),
            ControlFlow::Break(()) => None,
        };
        if let Some(row_bytes) = reply.rows_bytes_size().checked_div(reply.rows_num()) {
            let fitting = (PAGE_BYTES / row_bytes.max(1)).min(GROWTH * usize::from(self.rows));
            self.rows = fitting.clamp(1, page_rows(table).1.into()) as u16;
        }
        rows_of(table, &reply).map(Some)
    }

    /// All the rows that are `wanted`.
    pub(super) async fn filtered(
        mut self,
        cluster: &Cluster,
        wanted: impl Fn(&Row) -> bool,
    ) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        while let Some(mut page) = self.next(cluster).await? {
            page.retain(&wanted);
            rows.append(&mut page);
        }
        Ok(rows)
    }
}

/// They are copies, so that a row which is kept does not hold its whole reply.
pub(super) fn rows_of(table: &'static Table, reply: &QueryRowsResult) -> Result<Vec<Row>, Error> {
    let mut rows = Vec::with_capacity(reply.rows_num());
    for columns in reply.rows::<ColumnIterator>().map_err(errors::in_reply)? {
        let mut row = Row::new(table);
        for column in columns.map_err(errors::in_reply)? {
            row = row.with_optional(column.map_err(errors::in_reply)?.slice.map(|slice| slice.as_slice()));
        }
        rows.push(row);
    }
    Ok(rows)
}
