//! The rows that objects point at by a serial id, such as entries and persons. A call fetches each once.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use tokio_postgres::types::Type;

use super::record::{Fields, Flaw, Record, Records};
use super::view::View;
use crate::postgresql::client::{Failure, Statement};
use crate::postgresql::sql;
use crate::postgresql::tables::Table;
use crate::postgresql::writer::ROWS_AT_ONCE;

#[derive(Default)]
pub(super) struct Shared {
    /// `None` until it is fetched, and if there is no such row.
    rows: HashMap<(Table, i64), Option<Record>, foldhash::fast::RandomState>,
    wanted: BTreeMap<Table, Vec<i64>>,
}

impl Shared {
    pub(super) fn want(&mut self, table: Table, id: i64) {
        if let Entry::Vacant(row) = self.rows.entry((table, id)) {
            row.insert(None);
            self.wanted.entry(table).or_default().push(id);
        }
    }

    pub(super) async fn fetch(&mut self, view: &mut View<'_>) -> Result<(), Failure> {
        while !self.wanted.is_empty() {
            let (mut tables, mut statements) = (Vec::new(), Vec::new());
            self.wanted.retain(|table, ids| {
                tables.push(*table);
                statements.push(by_ids(*table, ids.split_off(ids.len().saturating_sub(ROWS_AT_ONCE))));
                !ids.is_empty()
            });
            for (table, answer) in tables.into_iter().zip(view.ask_all(statements).await?) {
                for record in answer.column::<Records>(0)?.iter().flatten() {
                    if let Some(id) = record.fields_from(0).optional_int() {
                        self.rows.insert((table, id), Some(record));
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn size(&self, table: Table, id: i64) -> usize {
        self.record(table, id).map_or(0, Record::size)
    }

    /// The row's fields, in the order of its table's shape. `field` is the one that points at it.
    pub(super) fn row(&self, field: &str, table: Table, id: i64) -> Result<Fields<'_>, Flaw> {
        let row = self.record(table, id).map(|record| record.fields_from(1));
        row.ok_or_else(|| Flaw::new(field, format_args!("{} has no row {id}", table.shape().name)))
    }

    fn record(&self, table: Table, id: i64) -> Option<&Record> {
        self.rows.get(&(table, id))?.as_ref()
    }
}

/// The subquery hides the ids from the planner, which would weigh each of them.
fn by_ids(table: Table, ids: Vec<i64>) -> Statement {
    let shape = table.shape();
    let (name, id) = (shape.name, shape.id.unwrap_or_default());
    let columns = sql::names(&Vec::from_iter(shape.columns(false)));
    let sql = format!("SELECT ARRAY(SELECT ROW({id}, {columns}) FROM {name} WHERE {id} = ANY ((SELECT $1)::bigint[]))");
    Statement::new(sql).bind(ids, Type::INT8_ARRAY)
}
