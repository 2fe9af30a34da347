//! A fill's connections: one that holds its lock, and others for transactions that may take hours.

use std::sync::LazyLock;
use std::time::Duration;

use replay_common::{Error, ErrorKind};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::postgresql::client::{Database, Pool, Session, Statement};
use crate::postgresql::pool_for;

/// An advisory lock of the database, whose two numbers spell `rply` and `fill`.
const TAKE_LOCK: &str = "SELECT pg_try_advisory_xact_lock(1919970425, 1718185068)";
pub(super) const IS_LOCKED: &str = "EXISTS (SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database \
    WHERE datname = current_database() AND locktype = 'advisory' AND (classid, objid) = (1919970425, 1718185068))";
/// The server needs a moment to notice that a fill was killed.
const LOCK_TRIES: usize = 10;
const LOCK_PAUSE: Duration = Duration::from_millis(200);

/// Lets a transaction write the tables that a fill guards.
pub(super) const PASS: &str = "replay.is_fill";

static SETTINGS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let settings = [
        ("statement_timeout", "0"),
        ("idle_in_transaction_session_timeout", "0"),
        ("enable_seqscan", "on"),
        ("enable_bitmapscan", "on"),
        (PASS, "on"),
    ];
    settings.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec()
});
/// Those that not every version has, or that must not be lowered.
const OTHER_SETTINGS: &str = "SELECT count(set_config(name, wanted, true)) FROM pg_settings \
    JOIN (VALUES ('transaction_timeout', '0'), ('synchronous_commit', 'local')) AS ours (name, wanted) USING (name) \
    WHERE name = 'transaction_timeout' OR setting = 'off'";

type Question = oneshot::Sender<Result<(), Error>>;

pub(super) struct Server {
    pub(super) pool: Pool,
    lock: mpsc::Sender<Question>,
    _holder: JoinSet<()>,
}

impl Server {
    /// `None` if another fill has the lock.
    pub(super) async fn lock(database: &Database, connections: usize) -> Result<Option<Self>, Error> {
        let ((lock, questions), (taken, is_taken), mut holder) = (mpsc::channel(1), oneshot::channel(), JoinSet::new());
        holder.spawn(hold_lock(pool_for(&database.with_connections(1))?, taken, questions));
        let server = Self { pool: pool_for(&database.with_connections(connections))?, lock, _holder: holder };
        Ok(is_taken.await.map_err(|_| lock_is_lost())??.then_some(server))
    }

    pub(super) async fn check_lock(&self) -> Result<(), Error> {
        let (question, answer) = oneshot::channel();
        self.lock.send(question).await.map_err(|_| lock_is_lost())?;
        answer.await.map_err(|_| lock_is_lost())?
    }

    /// A session with an open transaction. The lock is checked once that has begun, so the server has run without a
    /// break since the lock was taken, and still has all that was written since.
    pub(super) async fn begin(&self) -> Result<Session<'_>, Error> {
        let session = begin(&self.pool).await?;
        self.check_lock().await.and(Ok(session))
    }
}

pub(super) async fn commit(mut session: Session<'_>) -> Result<(), Error> {
    Ok(session.transaction(Vec::new()).await.map(drop)?)
}

async fn begin(pool: &Pool) -> Result<Session<'_>, Error> {
    let mut session = pool.session(&SETTINGS).await?;
    session.run(Statement::new(OTHER_SETTINGS)).await?;
    Ok(session)
}

fn lock_is_lost() -> Error {
    Error::new(ErrorKind::Outage, "the connection that held the fill's lock is lost")
}

/// The lock is a transaction's, which a pooler keeps on one connection. That holds no snapshot between its statements.
async fn hold_lock(pool: Pool, taken: oneshot::Sender<Result<bool, Error>>, mut questions: mpsc::Receiver<Question>) {
    let take = async {
        let mut session = begin(&pool).await?;
        for _ in 0..LOCK_TRIES {
            if session.run(Statement::new(TAKE_LOCK)).await?.column(0)? {
                return Ok(Some(session));
            }
            tokio::time::sleep(LOCK_PAUSE).await;
        }
        Ok(None)
    };
    let session: Result<_, Error> = take.await;
    taken.send(session.as_ref().map(Option::is_some).map_err(Error::clone)).ok();
    let Ok(Some(mut session)) = session else { return };
    while let Some(question) = questions.recv().await {
        if let Err(failure) = session.run(Statement::script("SELECT")).await {
            question.send(Err(Error::from(failure).into_outage())).ok();
            return;
        }
        question.send(Ok(())).ok();
    }
}
