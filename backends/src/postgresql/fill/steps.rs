//! The steps that give the loaded tables their indexes, constraints and statistics back.
//!
//! They are written from the catalogue into `replay_fill.steps`. Each runs in the transaction that marks it as done.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use replay_common::{Error, ErrorKind};
use replay_storage::fill::{Meter, Phase};
use tokio_postgres::types::Type;

use super::server::{Server, commit};
use crate::postgresql::client::{Failure, Session, Statement};

/// The stages, in their order.
const INDEXES: i32 = 1;
const FOREIGN_KEYS: i32 = 3;
const STATISTICS: i32 = 4;

const CREATE: &str = "CREATE TABLE replay_fill.steps (number serial PRIMARY KEY, stage int NOT NULL, \
    relation regclass NOT NULL, name text NOT NULL, command text NOT NULL, undo text, is_done boolean NOT NULL DEFAULT false)";

/// For the tables of `$1`, and statistics for those of `$2`. A key's index is built on its own and attached in stage 2,
/// as adding a constraint would keep other builds off its table.
const WRITE_STEPS: &str = "WITH indexes AS (
        SELECT indrelid::regclass AS relation, indexrelid::regclass AS index, relname, spcname, indisclustered,
            indisreplident, conname, contype, condeferrable, condeferred,
            obj_description(indexrelid, 'pg_class') AS comment, obj_description(key.oid, 'pg_constraint') AS key_comment
        FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
            LEFT JOIN pg_tablespace ON pg_tablespace.oid = reltablespace
            LEFT JOIN pg_constraint AS key ON conindid = indexrelid AND contype IN ('p', 'u')
        WHERE indrelid = ANY ($1) AND NOT indisexclusion),
    steps (stage, relation, name, command, undo) AS (
        SELECT 1, relation, relname,
            format('SET LOCAL default_tablespace = %L; ', coalesce(spcname, '')) || pg_get_indexdef(index),
            format('DROP INDEX IF EXISTS %s', index)
        FROM indexes
        UNION ALL SELECT 2, relation, relname,
            concat_ws('; ',
                'ALTER TABLE ' || relation || ' ADD CONSTRAINT ' || quote_ident(conname)
                    || CASE contype WHEN 'p' THEN ' PRIMARY KEY' ELSE ' UNIQUE' END || ' USING INDEX ' || quote_ident(relname)
                    || CASE WHEN condeferred THEN ' INITIALLY DEFERRED' WHEN condeferrable THEN ' DEFERRABLE' ELSE '' END,
                'COMMENT ON INDEX ' || index || ' IS ' || quote_literal(comment),
                'COMMENT ON CONSTRAINT ' || quote_ident(conname) || ' ON ' || relation || ' IS ' || quote_literal(key_comment),
                CASE WHEN indisclustered THEN format('ALTER TABLE %s CLUSTER ON %I', relation, relname) END,
                CASE WHEN indisreplident THEN format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', relation, relname) END),
            'ALTER TABLE ' || relation || ' DROP CONSTRAINT ' || quote_ident(conname)
        FROM indexes
        UNION ALL SELECT 3, conrelid::regclass, conname,
            concat_ws('; ',
                format('ALTER TABLE %s ADD CONSTRAINT %I ', conrelid::regclass, conname) || pg_get_constraintdef(oid),
                format('COMMENT ON CONSTRAINT %I ON %s IS ', conname, conrelid::regclass)
                    || quote_literal(obj_description(oid, 'pg_constraint'))),
            format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
        FROM pg_constraint WHERE contype = 'f' AND (conrelid = ANY ($1) OR confrelid = ANY ($1))
        UNION ALL SELECT 4, oid::regclass, relname, 'ANALYZE ' || oid::regclass, NULL FROM pg_class WHERE oid = ANY ($2))
    INSERT INTO replay_fill.steps (stage, relation, name, command, undo)
    SELECT * FROM steps WHERE command <> '' ORDER BY stage, name";

const LIST: &str = "SELECT array_agg(number), array_agg(stage), array_agg(relation::oid), array_agg(name), \
    array_agg(pg_relation_size(relation)), array_agg(is_done) FROM (SELECT * FROM replay_fill.steps ORDER BY number) AS steps";

/// The table of each build, and its share done: a half for reading the table, and a half for writing the index.
const BUILDS: &str = "SELECT coalesce(array_agg(relid), '{}'), coalesce(array_agg(CASE WHEN phase LIKE '%loading tuples%' \
        THEN 0.5 + 0.5 * tuples_done / greatest(tuples_total, tuples_done, 1) \
        WHEN phase LIKE '%sorting%' THEN 0.5 ELSE 0.5 * blocks_done / greatest(blocks_total, 1) END::float8), '{}') \
    FROM pg_stat_progress_create_index WHERE datname = current_database() AND relid IS NOT NULL";
const POLL: Duration = Duration::from_millis(500);

/// In the session's open transaction.
pub(super) async fn drop_indexes(
    session: &mut Session<'_>,
    loaded: Vec<&'static str>,
    analysed: Vec<&'static str>,
) -> Result<(), Error> {
    // With an empty search path, the catalogue gives every name with its schema.
    let sql = "SELECT $1::regclass[]::oid[], $2::regclass[]::oid[]";
    let tables =
        session.run(Statement::new(sql).bind(loaded, Type::TEXT_ARRAY).bind(analysed, Type::TEXT_ARRAY)).await?;
    session.run(Statement::script(format!("SET LOCAL search_path = ''; {CREATE}"))).await?;
    let (loaded, analysed) = (tables.column::<Vec<u32>>(0)?, tables.column::<Vec<u32>>(1)?);
    session.run(Statement::new(WRITE_STEPS).bind(loaded, Type::OID_ARRAY).bind(analysed, Type::OID_ARRAY)).await?;
    let undo = Statement::new("SELECT string_agg(undo, '; ' ORDER BY number DESC) FROM replay_fill.steps");
    let undo = session.run(undo).await?.column::<Option<String>>(0)?;
    let dropped = session.run(Statement::script(undo.unwrap_or_default())).await.map_err(Error::from);
    dropped.map(drop).map_err(|error| match error.to_string().contains("SQLSTATE 2BP01") {
        true => Error::setup(error.to_string(), "Drop the view that relies on this key, and create it after the fill."),
        false => error,
    })
}

/// Stops the builds of a fill that was killed, which the server would go on with for days. The caller has the fill's lock.
pub(super) async fn cancel_orphans(session: &mut Session<'_>) -> Result<(), Error> {
    let cancel = "SELECT count(pg_cancel_backend(pid)) FROM pg_locks JOIN pg_stat_activity USING (pid) \
        WHERE database = datid AND datname = current_database() AND usename = session_user \
            AND relation = 'replay_fill.steps'::regclass AND mode = 'RowExclusiveLock'";
    Ok(session.run(Statement::new(cancel)).await.map(drop)?)
}

/// In the session's open transaction, for tables that are empty.
pub(super) async fn run_all_in(session: &mut Session<'_>) -> Result<(), Error> {
    let left =
        "SELECT string_agg(command, '; ' ORDER BY number) FROM replay_fill.steps WHERE NOT is_done AND stage < $1";
    let left = session.run(Statement::new(left).bind(STATISTICS, Type::INT4)).await?.column::<Option<String>>(0)?;
    Ok(session.run(Statement::script(left.unwrap_or_default())).await.map(drop)?)
}

#[derive(Clone)]
struct Step {
    number: i32,
    stage: i32,
    table: u32,
    name: String,
    table_size: i64,
    status: Status,
}

impl Step {
    /// Of its stage. The largest then go first, so that none runs alone at the end.
    fn may_run_beside_others(&self) -> bool {
        matches!(self.stage, INDEXES | STATISTICS)
    }

    /// The bytes that it reads, roughly.
    fn weight(&self) -> f64 {
        1.0 + if matches!(self.stage, INDEXES | FOREIGN_KEYS) { self.table_size as f64 } else { 0.0 }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Waiting,
    Running,
    Done,
}

pub(super) async fn run_all(server: &Server, jobs: usize, meter: &Meter) -> Result<(), Error> {
    let mut steps = list(server).await?;
    steps.sort_by_key(|step| (step.stage, Reverse(if step.may_run_beside_others() { step.table_size } else { 0 })));
    let waiting = steps.iter().cloned().enumerate().filter(|(_, step)| step.status != Status::Done);
    let (waiting, steps) = (Vec::from_iter(waiting), Mutex::new(steps));
    let run_one = |at: usize| {
        let steps = &steps;
        async move {
            steps.lock()[at].status = Status::Running;
            let Step { number, name, .. } = steps.lock()[at].clone();
            run(server, number).await.map_err(|error| error.context(format!("building {name}")))?;
            steps.lock()[at].status = Status::Done;
            Ok::<_, Error>(())
        }
    };
    let work = async {
        for stage in waiting.chunk_by(|one, next| one.1.stage == next.1.stage) {
            let at_once = if stage[0].1.may_run_beside_others() { jobs } else { 1 };
            let places: Vec<Result<usize, Error>> = stage.iter().map(|(at, _)| Ok(*at)).collect();
            futures::stream::iter(places).try_for_each_concurrent(at_once, &run_one).await?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        outcome = work => outcome,
        never = show_progress(server, &steps, meter) => match never {},
    }
}

async fn list(server: &Server) -> Result<Vec<Step>, Error> {
    let row = server.pool.session(&[]).await?.ask(Statement::new(LIST)).await?;
    let (numbers, stages, tables): (Vec<i32>, Vec<i32>, Vec<u32>) = (row.column(0)?, row.column(1)?, row.column(2)?);
    let (names, sizes, are_done): (Vec<String>, Vec<i64>, Vec<bool>) = (row.column(3)?, row.column(4)?, row.column(5)?);
    let step = |(at, name)| Step {
        number: numbers[at],
        stage: stages[at],
        table: tables[at],
        name,
        table_size: sizes[at],
        status: if are_done[at] { Status::Done } else { Status::Waiting },
    };
    Ok(names.into_iter().enumerate().map(step).collect())
}

async fn run(server: &Server, number: i32) -> Result<(), Error> {
    let mut session = server.begin().await?;
    // The server finishes the build of a fill that was killed. This waits for that, and then finds the step done.
    session.run(Statement::script("SET LOCAL lock_timeout = 0")).await?;
    let claim = "UPDATE replay_fill.steps SET is_done = true WHERE number = $1 AND NOT is_done RETURNING command";
    let claimed = session.run(Statement::new(claim).bind(number, Type::INT4)).await?;
    if !claimed.has_row() {
        return commit(session).await;
    }
    session.transaction(vec![Statement::script(claimed.column::<String>(0)?)]).await.map(drop).map_err(explain)
}

/// Rows that break a constraint would do so at every try.
fn explain(failure: Failure) -> Error {
    match (failure.may_succeed_on_retry(), Error::from(failure)) {
        (_, error) if error.to_string().contains("SQLSTATE 53400") => Error::setup(
            error.to_string(),
            "Raise `temp_file_limit` for the fill's user above the size of that index, and run the command again.",
        ),
        (false, error) if error.kind() != ErrorKind::Refused => error,
        (_, error) => Error::setup(
            error.to_string(),
            "The server's log names the rows. If this index or constraint is your own, delete it from the table \
             replay_fill.steps, and run the command again. Else `replay fill --abort` starts over.",
        ),
    }
}

async fn show_progress(server: &Server, steps: &Mutex<Vec<Step>>, meter: &Meter) -> Infallible {
    let builds = async || {
        let row = server.pool.session(&[]).await?.ask(Statement::new(BUILDS)).await?;
        Ok::<_, Error>(Vec::from_iter(row.column::<Vec<u32>>(0)?.into_iter().zip(row.column::<Vec<f64>>(1)?)))
    };
    // PostgreSQL 11 has no such view.
    let (mut latest, mut has_view) = (Vec::new(), true);
    loop {
        let (phase, names, share) = progress(&steps.lock(), &latest);
        meter.set(phase, &names, share);
        tokio::time::sleep(POLL).await;
        if has_view {
            let answer = builds().await;
            has_view = !answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Setup);
            latest = answer.unwrap_or_default();
        }
    }
}

/// `builds` has the table and the share done of each build under way.
fn progress(steps: &[Step], builds: &[(u32, f64)]) -> (Phase, String, f64) {
    let with = |status| steps.iter().filter(move |step| step.status == status);
    let weight_on = |table| with(Status::Running).find(|step| step.table == table).map_or(0.0, Step::weight);
    let under_way: f64 = builds.iter().map(|(table, share)| weight_on(*table) * share).sum();
    let done = with(Status::Done).map(Step::weight).sum::<f64>() + under_way;
    let is_indexing = steps.iter().any(|step| step.status != Status::Done && step.stage < STATISTICS);
    let names = Vec::from_iter(with(Status::Running).map(|step| step.name.as_str())).join(", ");
    let phase = if is_indexing { Phase::Indexing } else { Phase::Analysing };
    (phase, names, done / steps.iter().map(Step::weight).sum::<f64>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_counts_by_the_size_of_its_table() {
        let step = |table, table_size, status| Step {
            number: 0,
            stage: INDEXES,
            table,
            name: format!("on {table}"),
            table_size,
            status,
        };
        let steps = [step(1, 9, Status::Done), step(2, 59, Status::Running), step(3, 29, Status::Waiting)];
        assert_eq!(progress(&steps, &[(2, 0.5), (9, 0.9)]), (Phase::Indexing, "on 2".to_owned(), 0.4));
    }
}
