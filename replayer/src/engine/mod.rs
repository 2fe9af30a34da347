//! Moves messages from a [`Journal`] to a [`Handler`] in concurrent batches, within a budget of bytes, and commits
//! an offset only when every message before it is handled.
//!
//! The engine does no I/O of its own, so the simulation runs it unchanged on a paused clock.

mod brake;
mod flights;
mod intake;
mod lanes;
mod ledger;
mod run;

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;

use async_trait::async_trait;
use replay_model::ObjectType;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::journal::{Journal, Message};
use crate::telemetry::Tally;

pub(crate) use brake::{Brake, RateLimit};
pub(crate) use run::DEFAULT_BATCH_SIZE;

/// What is done with the messages. Calls run concurrently, and may be dropped at any point.
#[async_trait]
pub(crate) trait Handler: Send + Sync {
    /// `Ok` promises that the offsets of all the messages may be committed.
    async fn handle(&self, batch: &Batch) -> Result<(), Halt>;
}

/// Messages of one type. Those of one log are in its order.
pub(crate) struct Batch {
    pub object_type: ObjectType,
    pub messages: Vec<Message>,
}

/// Ends the run with an error.
pub(crate) struct Halt {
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
pub(crate) enum Ending {
    /// The journal ended, or enough messages were handled.
    Finished,
    /// [`Engine::stop`] was cancelled.
    Stopped,
}

pub(crate) struct Engine {
    pub batch_size: Option<NonZeroUsize>,
    pub concurrency: usize,
    pub memory_limit: usize,
    /// Tombstones do not count.
    pub stop_after: Option<NonZeroU64>,
    pub rate_limit: watch::Receiver<RateLimit>,
    pub stop: CancellationToken,
    pub tally: Arc<Tally>,
}

impl Engine {
    pub(crate) async fn run(self, journal: &mut dyn Journal, handler: Arc<dyn Handler>) -> anyhow::Result<Ending> {
        run::Run::new(self, journal, handler).until_the_end().await
    }
}
