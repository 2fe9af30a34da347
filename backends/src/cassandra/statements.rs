//! The prepared statements of a session.

use chrono::NaiveDate;
use foldhash::HashMap;
use futures::future::try_join_all;
use replay_common::Error;
use scylla::client::session::Session;
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::Mutex;

use super::errors;
use super::queries::Query;
use super::tables::{self, ORIGIN, Table, VISIT, qualified};

/// A prepared statement for each of some tables.
#[derive(Clone)]
pub(super) struct Statements(pub(super) HashMap<&'static str, PreparedStatement>);

impl Statements {
    pub(super) fn of(&self, table: &Table) -> &PreparedStatement {
        &self.0[table.name]
    }
}

pub(super) struct CounterStatements {
    pub(super) create: PreparedStatement,
    pub(super) swap: PreparedStatement,
    pub(super) highest_visit: PreparedStatement,
}

impl CounterStatements {
    pub(super) async fn prepare(session: &Session, keyspace: &str) -> Result<Self, Error> {
        let [origins, visits] = [&ORIGIN, &VISIT].map(|table| qualified(keyspace, table.name));
        let prepare = |cql| self::prepare(session, cql);
        let (create, swap, highest_visit) = futures::try_join!(
            prepare(format!("{} IF NOT EXISTS", ORIGIN.insert(&origins))),
            prepare(format!("UPDATE {origins} SET url = ?, next_visit_id = ? WHERE sha1 = ? IF next_visit_id = ?")),
            prepare(format!("SELECT visit FROM {visits} WHERE origin = ? ORDER BY visit DESC LIMIT 1")),
        )?;
        Ok(Self { create, swap, highest_visit })
    }
}

/// The insert into the table that was open on a day.
#[derive(Default)]
pub(super) struct OpenWeek(pub(super) Mutex<Option<(NaiveDate, Statements)>>);

/// The reader's statements, by table. Each is prepared when it is first needed.
#[derive(Default)]
pub(super) struct OnDemand(pub(super) Mutex<HashMap<(&'static str, Query), PreparedStatement>>);

/// All our statements may be repeated, which lets the driver try another node when one fails.
pub(super) async fn prepare(session: &Session, cql: String) -> Result<PreparedStatement, Error> {
    let mut statement = session.prepare(cql).await.map_err(errors::in_preparing)?;
    statement.set_is_idempotent(true);
    Ok(statement)
}

pub(super) async fn prepare_for_all(
    session: &Session,
    keyspace: &str,
    cql: fn(&Table, &str) -> String,
) -> Result<Statements, Error> {
    let texts: Vec<String> =
        tables::ALL.iter().map(|table| cql(table, &tables::qualified(keyspace, table.name))).collect();
    let prepared = try_join_all(texts.into_iter().map(|text| prepare(session, text))).await?;
    Ok(Statements(tables::ALL.iter().map(|table| table.name).zip(prepared).collect()))
}
