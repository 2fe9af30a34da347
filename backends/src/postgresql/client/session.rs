//! Runs whole transactions on one connection, in as few round trips as the protocol allows.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use deadpool::managed::Object;
use futures::future::{BoxFuture, join, ready};
use futures::{FutureExt, SinkExt, Stream, TryStreamExt, poll};
use replay_common::{Error, ErrorKind};
use tokio_postgres::binary_copy::{BinaryCopyOutRow, BinaryCopyOutStream};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, CopyInSink};

use super::connection::{Connection, Connector};
use super::failure::Phase;
use super::statement::{Input, Parameter};
use super::{Answer, Failure, Statement};

/// The settings are local to the transaction, so that a connection pooler passes none of them on to other clients.
/// - Every lookup uses an index, even a foreign key's check that was planned while its table was empty.
/// - A lock wait times out as an outage, before the call's deadline could blame an object for it.
/// - A commit that stops waiting for a standby tells so by a warning only.
/// - The server frees our locks within a minute if this machine vanishes.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL timezone = 'UTC'; \
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off; \
    SET LOCAL lock_timeout = '10s'; SET LOCAL client_min_messages = warning; \
    SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10; SET LOCAL tcp_keepalives_count = 3";

const APPLY_SETTINGS: &str = "SELECT count(set_config(name, value, true)) FROM unnest($1, $2) AS setting (name, value)";

/// The longest round trip within one data centre.
const NEAR: Duration = Duration::from_millis(5);

const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps both sides from buffering a whole `COPY`.
const COPY_MESSAGE_BYTES: usize = 256 << 10;

type Sent<'a> = BoxFuture<'a, Result<Answer, tokio_postgres::Error>>;
type Fault = (Phase, tokio_postgres::Error);

/// A pooled connection, for the length of one call.
pub(crate) struct Session<'a> {
    connection: Object<Connector>,
    /// False from the start of a transaction until the server is known to have ended it.
    idle: bool,
    /// Whether [`Self::run`] has left a transaction open.
    is_open: bool,
    settings: &'a [(String, String)],
    create_schema: &'a str,
}

impl<'a> Session<'a> {
    pub(super) fn new(connection: Object<Connector>, settings: &'a [(String, String)], create_schema: &'a str) -> Self {
        Self { connection, idle: true, is_open: false, settings, create_schema }
    }

    pub(crate) fn use_settings(&mut self, settings: &'a [(String, String)]) {
        self.settings = settings;
    }

    pub(crate) fn is_near(&self) -> bool {
        self.connection.server.is_near.load(Ordering::Relaxed)
    }

    /// The server, as errors name it.
    pub(crate) fn server(&self) -> &str {
        &self.connection.link.name
    }

    /// Makes the next call connect afresh, as the server is of no use.
    pub(crate) fn close(&mut self) {
        self.connection.close();
    }

    pub(crate) async fn ask(&mut self, statement: Statement) -> Result<Answer, Error> {
        Ok(self.transaction(vec![statement]).await?.pop().unwrap_or_default())
    }

    /// Runs and commits the statements. That takes one round trip, or two for each `COPY`, and one more if a
    /// statement must be prepared first.
    pub(crate) async fn transaction(&mut self, statements: Vec<Statement>) -> Result<Vec<Answer>, Failure> {
        self.send(statements, true).await
    }

    /// Runs the statement, and leaves the transaction open for more. The next [`Self::transaction`] commits them all.
    /// After a failure they are all undone.
    pub(crate) async fn run(&mut self, statement: Statement) -> Result<Answer, Failure> {
        Ok(self.run_all(vec![statement]).await?.pop().unwrap_or_default())
    }

    /// Like [`Self::run`], for several statements in one round trip.
    pub(crate) async fn run_all(&mut self, statements: Vec<Statement>) -> Result<Vec<Answer>, Failure> {
        self.send(statements, false).await
    }

    /// The rows of a `COPY ... TO STDOUT (FORMAT binary)` in the open transaction. Each column reads as its bytes.
    pub(crate) async fn copy_out(
        &mut self,
        sql: &str,
        columns: usize,
    ) -> Result<impl Stream<Item = Result<BinaryCopyOutRow, Failure>>, Failure> {
        let failed = |error| Failure::new(Phase::Running, &error, self.server(), self.create_schema);
        let data = self.connection.link.client.copy_out(sql).await.map_err(failed)?;
        Ok(BinaryCopyOutStream::new(data, &vec![Type::BYTEA; columns]).map_err(failed))
    }

    async fn send(&mut self, statements: Vec<Statement>, commits: bool) -> Result<Vec<Answer>, Failure> {
        self.idle = false;
        let (mut has_ended, bounds) = (false, Bounds { begins: !std::mem::take(&mut self.is_open), commits });
        let (phase, error) = match run(&mut self.connection, self.settings, statements, bounds, &mut has_ended).await {
            Ok(_) if self.connection.link.skipped_standbys.load(Ordering::SeqCst) => {
                let message = "a commit was cancelled while it waited for a synchronous standby";
                return Err(Error::new(ErrorKind::Outage, message).context(self.server()).into());
            }
            Ok(answers) => {
                (self.idle, self.is_open) = (commits, !commits);
                return Ok(answers);
            }
            Err(fault) => fault,
        };
        let failure = Failure::new(phase, &error, self.server(), self.create_schema);
        if failure.leaves_connection_usable() {
            self.idle = has_ended || self.connection.link.client.batch_execute("ROLLBACK").await.is_ok();
        }
        Err(failure)
    }
}

/// Closes a connection that is given back in mid-transaction or after a failure, which frees its locks.
impl Drop for Session<'_> {
    fn drop(&mut self) {
        if self.idle {
            return;
        }
        self.connection.close();
        let link = &self.connection.link;
        // The server notices a closed socket only once its statement has ended.
        let (token, tls) = (link.client.cancel_token(), link.tls.clone());
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { tokio::time::timeout(CANCEL_TIMEOUT, token.cancel_query(tls)).await });
        }
    }
}

/// Which ends of a transaction go with some of its statements.
struct Bounds {
    begins: bool,
    commits: bool,
}

/// `has_ended` is set once `COMMIT` is sent. Nothing may follow that, as a pooler then hands the server to another client.
async fn run(
    connection: &mut Connection,
    settings: &[(String, String)],
    statements: Vec<Statement>,
    Bounds { begins, commits }: Bounds,
    has_ended: &mut bool,
) -> Result<Vec<Answer>, Fault> {
    let client = &connection.link.client;
    let mut in_flight = InFlight::default();
    if begins {
        let (sent, is_near) = (Instant::now(), &connection.server.is_near);
        let begin = command(client, BEGIN).inspect(move |_| {
            is_near.fetch_or(sent.elapsed() < NEAR, Ordering::Relaxed);
        });
        in_flight.send(Phase::Beginning, begin.boxed()).await?;
    }
    if begins && !settings.is_empty() {
        let (names, values): (Vec<_>, Vec<_>) = settings.iter().cloned().unzip();
        let parameters: Vec<Parameter> =
            vec![(Box::new(names), Type::TEXT_ARRAY), (Box::new(values), Type::TEXT_ARRAY)];
        in_flight.send(Phase::Beginning, query(client, APPLY_SETTINGS.to_owned(), parameters).boxed()).await?;
    }
    let count = statements.len();
    for (index, Statement { sql, input, keeps_plan }) in statements.into_iter().enumerate() {
        let step = match input {
            Input::Parameters(parameters) if keeps_plan && connection.link.is_direct => {
                if !connection.prepared.contains_key(&sql) {
                    let types: Vec<Type> = parameters.iter().map(|(_, sql_type)| sql_type.clone()).collect();
                    let prepared = in_flight.receive_with(client.prepare_typed(&sql, &types)).await?;
                    connection.prepared.insert(sql.clone(), prepared);
                }
                query_prepared(client, connection.prepared[&sql].clone(), parameters).boxed()
            }
            Input::Parameters(parameters) => query(client, sql, parameters).boxed(),
            Input::Script => async move { client.batch_execute(&sql).await.map(|()| Answer::default()) }.boxed(),
            Input::Copy(data) => {
                let prepared = match connection.prepared.get(&sql) {
                    Some(prepared) => {
                        // A COPY that cannot start, as after a conflict, leaves the driver out of step with the server.
                        if index > 0 {
                            in_flight.receive().await?;
                        }
                        prepared.clone()
                    }
                    None => in_flight.receive_with(client.prepare(&sql)).await?,
                };
                let sink = in_flight.receive_with(client.copy_in(&prepared)).await?;
                // Behind a pooler it is dropped here, which closes it before the transaction ends.
                if connection.link.is_direct {
                    connection.prepared.insert(sql, prepared);
                }
                copy(sink, data).boxed()
            }
        };
        in_flight.send(Phase::Running, step).await?;
    }
    if commits {
        in_flight.send(Phase::Running, command(client, "COMMIT")).await?;
        *has_ended = true;
    }
    in_flight.receive().await?;
    in_flight.answers.truncate(count);
    Ok(in_flight.answers)
}

/// Requests that are on their way. Once one fails, the server rejects the rest and takes `COMMIT` for `ROLLBACK`.
#[derive(Default)]
struct InFlight<'a> {
    sent: Vec<(Phase, Sent<'a>)>,
    answers: Vec<Answer>,
}

impl<'a> InFlight<'a> {
    /// The driver sends a request when it is first polled. If it cannot, nothing may follow: least of all `COMMIT`.
    async fn send(&mut self, phase: Phase, mut request: Sent<'a>) -> Result<(), Fault> {
        match poll!(&mut request) {
            Poll::Pending => self.sent.push((phase, request)),
            Poll::Ready(Ok(answer)) => self.sent.push((phase, ready(Ok(answer)).boxed())),
            Poll::Ready(Err(error)) => {
                self.receive().await?;
                return Err((phase, error));
            }
        }
        Ok(())
    }

    /// Waits for every answer, also after a failure.
    async fn receive(&mut self) -> Result<(), Fault> {
        let mut first_fault = None;
        for (phase, request) in std::mem::take(&mut self.sent) {
            match request.await {
                Ok(answer) if phase == Phase::Running => self.answers.push(answer),
                Ok(_) => {}
                Err(error) => first_fault = first_fault.or(Some((phase, error))),
            }
        }
        first_fault.map_or(Ok(()), Err)
    }

    /// Sends one more request in the same round trip, and returns its answer.
    async fn receive_with<T>(
        &mut self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Fault> {
        let (earlier, answer) = join(self.receive(), request).await;
        earlier.and(answer.map_err(|error| (Phase::Running, error)))
    }
}

fn command<'a>(client: &'a Client, sql: &'static str) -> Sent<'a> {
    client.batch_execute(sql).map(|done| done.map(|()| Answer::default())).boxed()
}

async fn query(client: &Client, sql: String, parameters: Vec<Parameter>) -> Result<Answer, tokio_postgres::Error> {
    let parameters: Vec<(&(dyn ToSql + Sync), Type)> =
        parameters.iter().map(|(value, sql_type)| (&**value as _, sql_type.clone())).collect();
    client.query_typed_opt(&sql, &parameters).await.map(Answer)
}

async fn query_prepared(
    client: &Client,
    statement: tokio_postgres::Statement,
    parameters: Vec<Parameter>,
) -> Result<Answer, tokio_postgres::Error> {
    let values: Vec<&(dyn ToSql + Sync)> = parameters.iter().map(|(value, _)| &**value as _).collect();
    client.query_opt(&statement, &values).await.map(Answer)
}

async fn copy(sink: CopyInSink<Bytes>, mut data: Bytes) -> Result<Answer, tokio_postgres::Error> {
    let mut sink = pin!(sink);
    while !data.is_empty() {
        sink.feed(data.split_to(data.len().min(COPY_MESSAGE_BYTES))).await?;
    }
    sink.finish().await.map(|_| Answer::default())
}
