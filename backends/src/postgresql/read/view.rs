//! A short transaction whose statements all see one state of the database, whatever workers and takedowns do meanwhile.

use futures::future::BoxFuture;
use replay_common::Error;

use super::record::{Record, Records};
use crate::postgresql::client::{Answer, Failure, Pool, Session, Statement};
use crate::postgresql::incarnation::{HAS_PRIMARY_KEYS, IS_IN_FILL, in_fill, without_primary_keys};

/// A plan that sorts would read all that follows a position to give one page of it.
const BEGIN: &str = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL enable_sort = off";
/// PostgreSQL has this setting since version 13.
const NO_INCREMENTAL_SORT: &str = "CASE WHEN current_setting('enable_incremental_sort', true) IS NOT NULL \
    THEN set_config('enable_incremental_sort', 'off', true) END";

pub(super) struct View<'a>(Session<'a>);

/// Runs `work` in a view of its own.
pub(super) async fn read<'a, T>(
    pool: &'a Pool,
    work: impl for<'v> FnOnce(&'v mut View<'a>) -> BoxFuture<'v, Result<T, Failure>>,
) -> Result<T, Error> {
    let mut view = View(pool.session(&[]).await?);
    let outcome = match view.begin().await.map_err(Failure::of_a_read)? {
        Some(unfinished) => Err(unfinished.context(view.0.server())),
        None => Ok(work(&mut view).await.map_err(Failure::of_a_read)?),
    };
    view.0.transaction(Vec::new()).await.map_err(Failure::of_a_read)?;
    outcome
}

impl View<'_> {
    /// Says why the database cannot be read yet, if it cannot: it would seem to lack objects, and has no indexes.
    async fn begin(&mut self) -> Result<Option<Error>, Failure> {
        let state = Statement::new(format!("SELECT {IS_IN_FILL}, {HAS_PRIMARY_KEYS}, {NO_INCREMENTAL_SORT}"));
        let state = self.0.run_all(vec![Statement::script(BEGIN), state]).await?.pop().unwrap_or_default();
        if state.column(0)? {
            return Ok(Some(in_fill()));
        }
        Ok((!state.column::<bool>(1)?).then(without_primary_keys))
    }

    pub(super) async fn ask(&mut self, statement: Statement) -> Result<Answer, Failure> {
        self.0.run(statement).await
    }

    /// In one round trip.
    pub(super) async fn ask_all(&mut self, statements: Vec<Statement>) -> Result<Vec<Answer>, Failure> {
        self.0.run_all(statements).await
    }

    /// For a statement that returns an array of records without nulls.
    pub(super) async fn records(&mut self, statement: Statement) -> Result<Vec<Record>, Failure> {
        Ok(self.ask(statement).await?.column::<Records>(0)?.iter().flatten().collect())
    }
}
