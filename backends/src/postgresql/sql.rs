//! The statements that look up and write rows, made from their table's shape. Each takes rows of one table.

use tokio_postgres::types::Type;

use super::client::{Statement, failing_unless};
use super::tables::{Column, Kind, Table};
use super::wire;
use super::wire::Row;

const DANGLING: &str = "target IS NULL AND target_type IS NULL";

/// What a lookup gives for a row that is not stored.
#[derive(Clone, Copy)]
pub(super) enum Absent {
    Zero,
    /// An id for it from the table's sequence, negated.
    NewId,
}

/// Returns an array with a number for each row: above 0 if it is stored, and then its id if the table has ids.
pub(super) fn look_up(table: Table, rows: &[Row], absent: Absent) -> Statement {
    let shape = table.shape();
    let otherwise = match (absent, shape.id) {
        (Absent::NewId, Some(id)) => {
            format!("-nextval((SELECT pg_get_serial_sequence('{}', '{id}')::regclass))", shape.name)
        }
        _ => "0".to_owned(),
    };
    let (stored, given) = (stored(table), given(shape.key, 0));
    let sql = format!("SELECT ARRAY(SELECT coalesce({stored}, {otherwise})::bigint FROM {given})");
    bind(Statement::new(sql), rows, shape.key)
}

/// Fails unless each row is stored with its id.
pub(super) fn check_ids(table: Table, rows: &[Row]) -> Statement {
    let key = table.shape().key;
    let (stored, given) = (stored(table), given(key, 0));
    let hold = format!("ARRAY(SELECT {stored}::bigint FROM {given}) = ${}", key.len() + 1);
    let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
    bind(Statement::new(format!("SELECT {}", failing_unless(&hold))), rows, key).bind(ids, Type::INT8_ARRAY)
}

/// Returns arrays with the ids of the first few revisions or releases that are stored, and with a `fullname` of each.
/// Of many, it takes an even sample.
pub(super) fn first_persons(table: Table, rows: &[Row]) -> Statement {
    const FEW: usize = 16;
    const MOST_ASKED: usize = 256;
    let rows: &[Row] = &rows.iter().copied().step_by(rows.len().div_ceil(MOST_ASKED).max(1)).collect::<Vec<_>>();
    let key = table.shape().key;
    let person = by_key(table, if table == Table::Revision { "coalesce(author, committer)" } else { "author" });
    let given = given(key, 0);
    // `OFFSET 0` keeps the subquery from being run once for the condition and once for the result.
    let sql = format!(
        "SELECT coalesce(array_agg(id), '{{}}'), \
            coalesce(array_agg((SELECT fullname FROM person WHERE person.id = few.person_id)), '{{}}') \
         FROM (SELECT * FROM (SELECT given.id, {person} AS person_id FROM {given} OFFSET 0) AS asked \
            WHERE person_id IS NOT NULL LIMIT {FEW}) AS few"
    );
    bind(Statement::new(sql), rows, key)
}

/// Fails if a key is taken.
pub(super) fn copy(table: Table, rows: &[Row]) -> Statement {
    let columns = columns(table, rows);
    copy_of(table, &columns, wire::copy_data(rows, columns.len()))
}

pub(super) fn copy_of(table: Table, columns: &[Column], data: Vec<u8>) -> Statement {
    Statement::copy(format!("COPY {} ({}) FROM STDIN (FORMAT binary)", table.shape().name, names(columns)), data)
}

/// Skips the rows whose key is taken, and their `parts`. Returns an array with the id, or else 0, of each new row.
/// Without a unique key, [`advisory_lock`] must come first.
pub(super) fn insert(table: Table, has_unique_key: bool, rows: &[Row], parts: &[Row]) -> Statement {
    let shape = table.shape();
    let own_columns = columns(table, rows);
    let key = names(shape.key);
    let unless_taken = match table {
        Table::DanglingBranch => format!("ON CONFLICT ({key}) WHERE {DANGLING} DO NOTHING"),
        Table::SkippedContent => format!("WHERE {} IS NULL ON CONFLICT ({key}) DO NOTHING", stored(table)),
        Table::Reference => format!("ON CONFLICT ({key}, insertion_date) DO NOTHING"),
        _ if has_unique_key => format!("ON CONFLICT ({key}) DO NOTHING"),
        _ => format!("WHERE {} IS NULL", stored(table)),
    };
    let (new, id) = (insert_given(table, &own_columns, 0), shape.id.unwrap_or("0"));
    let mut sql = format!("WITH new AS ({new} {unless_taken} RETURNING {id}::bigint AS new_id");
    let mut part_columns = Vec::new();
    if let Some((part_table, whole)) = table.parts().filter(|_| !parts.is_empty()) {
        part_columns = columns(part_table, parts);
        let (new, link) = (insert_given(part_table, &part_columns, own_columns.len()), part_columns[0].0);
        sql += &format!(", {whole} AS whole), parts AS ({new} WHERE given.{link} IN (SELECT whole FROM new)");
    }
    sql += ") SELECT ARRAY(SELECT new_id FROM new)";
    bind(bind(Statement::new(sql), rows, &own_columns), parts, &part_columns)
}

/// Makes the joins of this transaction probe an index for each given row, in their order.
pub(super) fn join_by_probes() -> Statement {
    Statement::script("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off")
}

/// Gives the stored rows with these keys the other values, and locks them. [`join_by_probes`] must come first.
pub(super) fn update(table: Table, rows: &[Row]) -> Statement {
    let shape = table.shape();
    let set = |columns: &[Column]| {
        list(columns, ", ", |column| match (table, column.0) {
            (Table::SkippedContent, "origin") => "origin = coalesce(given.origin, skipped_content.origin)".to_owned(),
            (_, name) => format!("{name} = {}", typed(column)),
        })
    };
    let also_set = match table {
        // Old rows have their headers there, which would be read in place of none.
        Table::Revision => {
            ", metadata = CASE jsonb_typeof(metadata) WHEN 'object' THEN metadata - 'extra_headers' ELSE metadata END"
        }
        Table::SkippedContent => {
            ", status = 'absent', \
             ctime = CASE WHEN ctime BETWEEN '0001-01-01Z' AND '9999-12-31Z' THEN ctime ELSE now() END"
        }
        _ => "",
    };
    let differs = match table {
        Table::Person => " AND (person.name, person.email) IS DISTINCT FROM (given.name, given.email)",
        _ => "",
    };
    let columns = columns(table, rows);
    let set = set(if shape.rest.is_empty() { shape.key } else { shape.rest });
    let (name, given, matching) = (shape.name, given(&columns, 0), matching(table));
    bind(
        Statement::new(format!("UPDATE {name} SET {set}{also_set} FROM {given} WHERE {matching}{differs}")),
        rows,
        &columns,
    )
}

/// Deletes the parts that point at the first field of `owners`, and inserts those of `parts` whose whole is stored.
/// The [`update`] of the wholes must come first.
pub(super) fn replace_parts(table: Table, owners: &[Row], parts: &[Row]) -> Vec<Statement> {
    let Some((part_table, whole)) = table.parts() else { return Vec::new() };
    let columns = columns(part_table, parts);
    let (name, link) = (table.shape().name, columns[0].0);
    let delete = format!("DELETE FROM {} WHERE {link} = ANY ($1)", part_table.shape().name);
    let new = insert_given(part_table, &columns, 0);
    let insert = format!("{new} WHERE (SELECT 1 FROM {name} WHERE {name}.{whole} = given.{link}) IS NOT NULL");
    vec![bind(Statement::new(delete), owners, &columns[..1]), bind(Statement::new(insert), parts, &columns)]
}

/// Serialises our transactions that write a table, where no unique index keeps out duplicates.
pub(super) fn advisory_lock(table: Table) -> Statement {
    Statement::new(format!("SELECT pg_advisory_xact_lock('{}'::regclass::oid::int, 0) IS NULL", table.shape().name))
}

/// Writes a record to the write-ahead log alone, so that the commit waits until synchronous standbys have all before it.
pub(super) fn await_standbys() -> Statement {
    Statement::new("SELECT pg_logical_emit_message(true, 'replay', ''::text) IS NULL")
}

/// Returns whether the index is on a serial column alone.
pub(super) fn is_on_serial(index: &str) -> Statement {
    let sql = "SELECT EXISTS (SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] \
               WHERE indexrelid = to_regclass(quote_ident($1)) AND indnatts = 1 AND atthasdef)";
    Statement::new(sql).bind(index.to_owned(), Type::TEXT)
}

/// Returns an array with the type of each visit, or null.
pub(super) fn visit_types(visits: &[Row]) -> Statement {
    let key = Table::Visit.shape().key;
    let (found, given) = (by_key(Table::Visit, "type"), given(key, 0));
    bind(Statement::new(format!("SELECT ARRAY(SELECT {found} FROM {given})")), visits, key)
}

/// A condition that holds for one row of the table at most: the oldest with the given row's key.
pub(super) fn matching(table: Table) -> String {
    let shape = table.shape();
    match table {
        Table::Origin => format!("origin.id = {}", stored(table)),
        Table::SkippedContent => format!("skipped_content.object_id = {}", of_skipped_content("min(object_id + 0)")),
        _ => list(shape.key, " AND ", |column| format!("{}.{} = {}", shape.name, column.0, typed(column))),
    }
}

/// An expression that is null unless the given row is stored.
///
/// A scalar subquery is one index probe a row. A join might instead be planned as a scan of the whole table.
fn stored(table: Table) -> String {
    let shape = table.shape();
    // Without a unique index, other programs may have stored a URL twice. A bare `min(id)` could scan the index of ids.
    if table == Table::Origin {
        return by_key(table, "min(id + 0)");
    }
    if table != Table::SkippedContent {
        return by_key(table, shape.id.unwrap_or("1"));
    }
    of_skipped_content("1")
}

/// Here null equals null, which no index can search for: go by the first hash that is there.
fn of_skipped_content(wanted: &str) -> String {
    let shape = Table::SkippedContent.shape();
    let all = list(shape.key, " AND ", |(hash, _)| format!("{hash} IS NOT DISTINCT FROM given.{hash}"));
    let probe = |condition: String| format!("(SELECT {wanted} FROM {} WHERE {condition} LIMIT 1)", shape.name);
    let cases = list(shape.key, " ", |(hash, _)| {
        format!("WHEN given.{hash} IS NOT NULL THEN {}", probe(format!("{hash} = given.{hash} AND {all}")))
    });
    format!("CASE {cases} ELSE {} END", probe(list(shape.key, " AND ", |(hash, _)| format!("{hash} IS NULL"))))
}

fn by_key(table: Table, wanted: &str) -> String {
    let shape = table.shape();
    let mut condition = list(shape.key, " AND ", |column| format!("{} = {}", column.0, typed(column)));
    if table == Table::DanglingBranch {
        condition += &format!(" AND {DANGLING}");
    }
    format!("(SELECT {wanted} FROM {} WHERE {condition})", shape.name)
}

fn insert_given(table: Table, columns: &[Column], earlier_parameters: usize) -> String {
    let (values, given) = (list(columns, ", ", typed), given(columns, earlier_parameters));
    format!("INSERT INTO {} ({}) SELECT {values} FROM {given}", table.shape().name, names(columns))
}

/// The rows that array parameters hold, in their order. In a select list, `unnest` stores nothing on the way.
pub(super) fn given(columns: &[Column], earlier_parameters: usize) -> String {
    let arrays = columns.iter().zip(earlier_parameters + 1..).map(|((name, _), n)| format!("unnest(${n}) AS {name}"));
    format!("(SELECT {}) AS given", arrays.collect::<Vec<_>>().join(", "))
}

fn typed((name, kind): &Column) -> String {
    match kind {
        Kind::Label(enum_type) => format!("given.{name}::{enum_type}"),
        Kind::Ids => format!("given.{name}::bigint[]"),
        Kind::Pairs => format!("given.{name}::bytea[]"),
        _ => format!("given.{name}"),
    }
}

fn columns(table: Table, rows: &[Row]) -> Vec<Column> {
    table.shape().columns(rows.iter().any(|row| row.id.is_some())).collect()
}

pub(super) fn names(columns: &[Column]) -> String {
    list(columns, ", ", |(name, _)| (*name).to_owned())
}

fn list(columns: &[Column], separator: &str, item: impl Fn(&Column) -> String) -> String {
    columns.iter().map(item).collect::<Vec<_>>().join(separator)
}

pub(super) fn bind(statement: Statement, rows: &[Row], columns: &[Column]) -> Statement {
    let arrays = wire::column_arrays(rows, columns).into_iter();
    arrays.fold(statement, |statement, (array, sql_type)| statement.bind(array, sql_type))
}
