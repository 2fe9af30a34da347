//! The batches that are being handled, each on a task of its own.

use std::sync::Arc;

use replay_model::ObjectType;
use tokio::task::{AbortHandle, JoinSet};

use super::queues::OrderedInFlight;
use super::{Batch, Halt, Handler};
use crate::journal::Message;

pub(super) struct InFlight {
    pub handler: Arc<dyn Handler>,
    tasks: JoinSet<Result<(), Halt>>,
    in_flight: Vec<RunningBatch>,
}

struct RunningBatch {
    batch: Arc<Batch>,
    arrival: u64,
    task: AbortHandle,
}

pub(super) enum Outcome {
    Handled,
    Halted(Halt),
    Abandoned,
}

impl InFlight {
    pub(super) fn new(handler: Arc<dyn Handler>) -> Self {
        Self { handler, tasks: JoinSet::new(), in_flight: Vec::new() }
    }

    pub(super) fn count(&self) -> usize {
        self.in_flight.len()
    }

    pub(super) fn start(&mut self, batch: Batch, arrival: u64) {
        self.handler.foresee(&batch);
        let (handler, batch) = (self.handler.clone(), Arc::new(batch));
        let shared = batch.clone();
        let task = self.tasks.spawn(async move { handler.handle(&shared).await });
        self.in_flight.push(RunningBatch { batch, arrival, task });
    }

    pub(super) fn busy(&self, also_ordered: &'static [ObjectType]) -> OrderedInFlight {
        let mut busy = OrderedInFlight::new(also_ordered);
        self.in_flight.iter().for_each(|running| busy.add(&running.batch, running.arrival));
        busy
    }

    pub(super) fn holds(&self, wanted: impl Fn(&Message) -> bool) -> bool {
        self.in_flight.iter().any(|running| running.batch.messages.iter().any(&wanted))
    }

    /// Cancels the batches that hold nothing but `unwanted` messages. They still come out of [`Self::next_done`].
    pub(super) fn abandon(&self, unwanted: impl Fn(&Message) -> bool) {
        let useless = |running: &&RunningBatch| running.batch.messages.iter().all(&unwanted);
        self.in_flight.iter().filter(useless).for_each(|running| running.task.abort());
    }

    /// `None` when nothing is in flight. Safe to drop and call again.
    pub(super) async fn next_done(&mut self) -> Option<(Arc<Batch>, Outcome)> {
        let (id, outcome) = match self.tasks.join_next_with_id().await? {
            Ok((id, Ok(()))) => (id, Outcome::Handled),
            Ok((id, Err(halt))) => (id, Outcome::Halted(halt)),
            Err(error) if error.is_cancelled() => (error.id(), Outcome::Abandoned),
            Err(panic) => (panic.id(), Outcome::Halted(panic.into())),
        };
        let index = self.in_flight.iter().position(|running| running.task.id() == id)?;
        Some((self.in_flight.swap_remove(index).batch, outcome))
    }
}
