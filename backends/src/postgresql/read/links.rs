//! The rows that belong to one object: a revision's parents, and a snapshot's links to its branches.

use bytes::Bytes;
use replay_storage::Page;
use tokio_postgres::types::Type;

use super::record::Record;
use super::view::View;
use crate::postgresql::client::{Failure, Statement};
use crate::postgresql::tables::Table;

/// Roughly what one adds to a message.
pub(super) const LINK_BYTES: usize = 64;
const MOST_IN_PAGE: usize = Page::BYTES / LINK_BYTES;

/// Of one object, in their order.
pub(super) type Links = Vec<Option<Bytes>>;

/// All those of the first few objects, and at least of one.
pub(super) async fn for_page(view: &mut View<'_>, table: Table, owners: &[Record]) -> Result<Vec<Links>, Failure> {
    let mut links = fetch(view, table, owners, Vec::new(), Some(MOST_IN_PAGE as i64)).await?;
    if links.iter().map(Vec::len).sum::<usize>() < MOST_IN_PAGE {
        return Ok(links);
    }
    // The last object that got any may have more.
    links.truncate(links.iter().rposition(|links| !links.is_empty()).unwrap_or(0));
    if links.is_empty() { fetch(view, table, &owners[..1], Vec::new(), None).await } else { Ok(links) }
}

/// Those of each object. If they exceed its allowance of bytes, it gets just enough to show that.
pub(super) async fn within(
    view: &mut View<'_>,
    table: Table,
    owners: &[Record],
    allowances: &[usize],
) -> Result<Vec<Links>, Failure> {
    let most_of_each = allowances.iter().map(|bytes| (bytes / LINK_BYTES + 1) as i64).collect();
    fetch(view, table, owners, most_of_each, None).await
}

/// Where there is no number, there is no limit.
async fn fetch(
    view: &mut View<'_>,
    table: Table,
    owners: &[Record],
    most_of_each: Vec<i64>,
    most_in_all: Option<i64>,
) -> Result<Vec<Links>, Failure> {
    let statement = match table {
        Table::Revision => {
            let ids = Vec::from_iter(owners.iter().map(|owner| owner.fields_from(0).raw().map(<[u8]>::to_vec)));
            of_owners("parent_id AS link FROM revision_history WHERE id = owner.key ORDER BY parent_rank")
                .bind(ids, Type::BYTEA_ARRAY)
        }
        Table::Snapshot => {
            let ids = Vec::from_iter(owners.iter().map(|owner| owner.fields_from(1).optional_int()));
            of_owners("branch_id AS link FROM snapshot_branches WHERE snapshot_id = owner.key")
                .bind(ids, Type::INT8_ARRAY)
        }
        _ => return Ok(vec![Links::new(); owners.len()]),
    };
    let mut links = vec![Links::new(); owners.len()];
    for record in view.records(statement.bind(most_of_each, Type::INT8_ARRAY).bind(most_in_all, Type::INT8)).await? {
        let mut fields = record.fields_from(0);
        if let Some(links) = fields.optional_int().and_then(|place| links.get_mut(usize::try_from(place).ok()?)) {
            links.push(fields.optional_bytes());
        }
    }
    Ok(links)
}

/// The inner limit leaves the planner no way but one index probe for each owner, in their order.
fn of_owners(select: &str) -> Statement {
    Statement::new(format!(
        "SELECT ARRAY(SELECT ROW(owner.place - 1, found.link) \
         FROM unnest($1, $2) WITH ORDINALITY AS owner (key, most, place), \
            LATERAL (SELECT {select} LIMIT owner.most) AS found \
         LIMIT $3)"
    ))
}
