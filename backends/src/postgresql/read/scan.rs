//! Reads a page of a range, in the order of an index.

use replay_common::{Error, ErrorKind};
use replay_storage::{Page, Range};
use tokio_postgres::types::Type;

use super::layouts::Layout;
use super::position::{Position, lowest_hash_at};
use super::view::View;
use super::{assemble, blocks};
use crate::postgresql::client::{Failure, Statement};
use crate::postgresql::rows::Rows;
use crate::postgresql::sql;
use crate::postgresql::tables::{Column, Kind, Table};
use crate::postgresql::wire::Field;

/// Names for the values of a position.
const STARTS: [&str; 5] = ["start_1", "start_2", "start_3", "start_4", "start_5"];

/// What a page is to hold.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Wanted {
    /// At most so many.
    Objects(usize),
    /// Only the key of the first row, which the server fails to read for this reason.
    BrokenRow(String),
}

impl Wanted {
    /// What to try next, if some row or the page's size may be the cause of `error`.
    pub(super) fn after(&self, error: &Error) -> Option<Self> {
        match (self, error.kind()) {
            (Self::Objects(1), ErrorKind::Refused) => Some(Self::BrokenRow(error.to_string())),
            (Self::Objects(count @ 2..), ErrorKind::Refused | ErrorKind::Suspect) => Some(Self::Objects(count / 2)),
            _ => None,
        }
    }

    /// The rows that are read whole.
    fn whole(&self) -> usize {
        if let Self::Objects(count) = self { *count } else { 0 }
    }

    /// One more than a page, which is where the next starts.
    fn rows(&self) -> usize {
        self.whole().max(1) + 1
    }
}

/// The stretches of the index that a page may take its rows from.
struct Stretches {
    /// Where each starts, and the value of the first column at its end.
    bounds: Vec<(Position, Option<Vec<u8>>)>,
    /// Where the range goes on after them.
    beyond: Option<Position>,
    /// The table's lowest and highest serial id, if it is ranged by those.
    ids: Option<(i64, i64)>,
}

pub(super) async fn page(
    view: &mut View<'_>,
    layout: &Layout,
    range: Range,
    start: Position,
    wanted: Wanted,
) -> Result<Page, Failure> {
    let stretches = if layout.is_by_hash() {
        Stretches { bounds: vec![(start, range.last.checked_add(1).map(lowest_hash_at))], beyond: None, ids: None }
    } else {
        by_blocks(view, layout, range, start).await?
    };
    let records = view.records(in_stretches(layout, &stretches, &wanted)).await?;
    let objects = match &wanted {
        Wanted::Objects(count) => {
            let whole = records.iter().take(*count).take_while(|record| layout.is_whole(record)).count();
            assemble::page(view, layout, &records[..whole]).await?
        }
        Wanted::BrokenRow(problem) => Vec::from_iter(records.first().map(|it| assemble::unread(layout, it, problem))),
    };
    let next = records.get(objects.len()).map(|record| Position::of(layout, record)).or(stretches.beyond);
    let done = match (&next, stretches.ids) {
        (None, _) => 1.0,
        (Some(next), None) => range.share_before(Range::place_of(next.hash())),
        // The half is for an origin whose visits fill the page.
        (Some(next), Some((lowest, highest))) => {
            ((next.id().abs_diff(lowest) as f64 + 0.5) / (highest.abs_diff(lowest) as f64 + 1.0)).min(1.0)
        }
    };
    Ok(Page { objects, next: next.map(|next| next.to_string()), done })
}

/// Starts at the next id that is stored, so that no gap takes more than a page to cross.
async fn by_blocks(view: &mut View<'_>, layout: &Layout, range: Range, start: Position) -> Result<Stretches, Failure> {
    let (name, id) = (layout.table.shape().name, layout.order()[0].0);
    let first = |rest: &str| format!("(SELECT {id} FROM {name} {rest} LIMIT 1)::bigint");
    let ends = [format!("ORDER BY {id}"), format!("WHERE {id} >= $1 ORDER BY {id}"), format!("ORDER BY {id} DESC")];
    let sql = format!("SELECT {}", ends.map(|rest| first(&rest)).join(", "));
    let ends = view.ask(Statement::new(sql).bind(start.id(), Type::INT8)).await?;
    let (Some(lowest), Some(next), Some(highest)) = (ends.column(0)?, ends.column(1)?, ends.column(2)?) else {
        return Ok(Stretches { bounds: Vec::new(), beyond: None, ids: None });
    };
    let (spans, beyond) = blocks::spans(range, next..=highest);
    let bounds = spans.into_iter().map(|span| {
        let from = if *span.start() == start.id() { start.clone() } else { Position::at_id(layout, *span.start()) };
        (from, Some(span.end().to_be_bytes().to_vec()))
    });
    let beyond = beyond.map(|id| Position::at_id(layout, id));
    Ok(Stretches { bounds: bounds.collect(), beyond, ids: Some((lowest, highest)) })
}

/// Returns the records of the first rows. Those after a page's worth of objects or bytes are cut short.
fn in_stretches(layout: &Layout, Stretches { bounds, .. }: &Stretches, wanted: &Wanted) -> Statement {
    let (order, most) = (layout.order(), wanted.rows());
    let as_given = |kind| if kind == Kind::Text { Kind::Bytes } else { kind };
    let mut columns: Vec<Column> = STARTS.into_iter().zip(order.iter().map(|(_, kind)| as_given(*kind))).collect();
    let start = Vec::from_iter(columns.iter().map(|(name, _)| format!("given.{name}"))).join(", ");
    columns.push(("last", order[0].1));

    let (name, lead, order) = (layout.table.shape().name, order[0].0, sql::names(order));
    let before_end = match bounds.first() {
        Some((_, Some(_))) => format!("AND {lead} {} given.last", if layout.is_by_hash() { "<" } else { "<=" }),
        _ => String::new(),
    };
    let source = if layout.table == Table::ExtId { next_extids(&before_end, most) } else { name.to_owned() };
    // The inner limit leaves the planner no way but one index scan for each stretch, in their order.
    let mut rows = format!(
        "(SELECT stretch.* FROM {}, LATERAL (SELECT * FROM {source} WHERE ({order}) >= ({start}) {before_end} \
            ORDER BY {order} LIMIT {most}) AS stretch LIMIT {most}) AS page",
        sql::given(&columns, 0)
    );
    if layout.has_size() {
        let size = if wanted.whole() > 0 { layout.size() } else { "0".to_owned() };
        rows = format!(
            "(SELECT *, count(*) OVER earlier AS earlier_rows, sum({size}) OVER earlier AS earlier_bytes FROM {rows} \
                WINDOW earlier AS (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) AS sized"
        );
    }
    let fits = format!("earlier_rows < {} AND coalesce(earlier_bytes, 0) < {}", wanted.whole(), Page::BYTES);
    let record = layout.record_if(&fits);

    let mut given = Rows::default();
    for (Position(start), end) in bounds {
        let values = Vec::from_iter(start.iter().map(|value| Some(&value[..])).chain([end.as_deref()]));
        given.push(layout.table, &Vec::from_iter(values.iter().map(|value| value as &dyn Field)));
    }
    sql::bind(Statement::new(format!("SELECT ARRAY(SELECT {record} FROM {rows})")), &given.to_vec(), &columns)
}

/// The extids of the start's target and of enough further targets to fill a page, to be sorted. Their unique index
/// leads with nothing that spreads evenly, and the other has the target's type before the target, and no more.
fn next_extids(before_end: &str, most: usize) -> String {
    let of_each_type = |select: &str, rest: &str| {
        format!(
            "SELECT found.* FROM unnest(enum_range(NULL::object_type)) AS kind, \
             LATERAL (SELECT {select} FROM extid WHERE target_type = kind AND {rest}) AS found"
        )
    };
    let further = of_each_type("target", &format!("target > given.start_1 {before_end} ORDER BY target LIMIT {most}"));
    let last = format!("SELECT target FROM ({further} ORDER BY target LIMIT {most}) AS further ORDER BY target DESC");
    let between = format!("target BETWEEN given.start_1 AND coalesce(({last} LIMIT 1), given.start_1) OFFSET 0");
    format!("({} OFFSET 0) AS near", of_each_type("*", &between))
}
