//! Moves messages from a [`Journal`] to a [`Handler`] in concurrent batches, within a budget of bytes, and commits
//! an offset only when every message before it is handled.
//!
//! The engine does no I/O of its own, so the simulation runs it unchanged on a paused clock.

mod in_flight;
mod intake;
mod ledger;
mod queues;
mod rate_limit;
mod run;

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use rate_limit::{Pacer, RateLimit, RateLimiter};
use replay_common::Tally;
use replay_model::ObjectType;
pub use run::DEFAULT_BATCH_SIZE;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::journal::{Journal, Message};

/// What is done with the messages. Calls run concurrently, and may be dropped at any point.
#[async_trait]
pub trait Handler: Send + Sync {
    /// Sees each batch just before it is handled, and before any batch that starts later. Must not block.
    fn foresee(&self, _batch: &Batch) {}

    /// `Ok` promises that the offsets of all the messages may be committed, but for those that are [put off](Self::put_off).
    async fn handle(&self, batch: &Batch) -> Result<(), Halt>;

    /// Asked of each message of a batch that was handled. With a pause, it is handled again after that. Meanwhile it keeps
    /// its offset uncommitted and its room in the budget, but holds up no other message.
    fn put_off(&self, _message: &Message) -> Option<Duration> {
        None
    }
}

/// Messages of one type. Those of one partition are in offset order.
pub struct Batch {
    pub object_type: ObjectType,
    pub messages: Vec<Message>,
}

/// Ends the run with an error.
pub struct Halt {
    pub error: anyhow::Error,
    /// The indexes of the messages that were handled all the same.
    pub finished: Vec<usize>,
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self { error: error.into(), finished: Vec::new() }
    }
}

/// How a run ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The journal ended, or enough messages were handled.
    Finished,
    /// [`Engine::stop`] was cancelled.
    Stopped,
}

pub struct Engine {
    pub batch_size: Option<NonZeroUsize>,
    pub concurrency: usize,
    pub memory_limit: usize,
    /// Tombstones do not count.
    pub stop_after: Option<NonZeroU64>,
    pub rate_limit: watch::Receiver<RateLimit>,
    /// The types that the handler only stages. Each log's order is kept, and the rate limit is left to their writer.
    pub staged_types: &'static [ObjectType],
    pub stop: CancellationToken,
    pub tally: Arc<Tally>,
}

impl Engine {
    pub async fn run(self, journal: &mut dyn Journal, handler: Arc<dyn Handler>) -> anyhow::Result<Ending> {
        run::Run::new(self, journal, handler).until_the_end().await
    }
}
