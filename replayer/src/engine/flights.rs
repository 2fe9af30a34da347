//! The batches that are being handled, each on a task of its own.

use std::sync::Arc;

use tokio::task::{AbortHandle, JoinSet};

use super::lanes::Busy;
use super::{Batch, Halt, Handler};
use crate::journal::Message;

pub(super) struct Flights {
    handler: Arc<dyn Handler>,
    tasks: JoinSet<Result<(), Halt>>,
    flights: Vec<Flight>,
}

struct Flight {
    batch: Arc<Batch>,
    arrival: u64,
    task: AbortHandle,
}

pub(super) enum Landing {
    Handled,
    Halted(Halt),
    Abandoned,
}

impl Flights {
    pub(super) fn new(handler: Arc<dyn Handler>) -> Self {
        Self { handler, tasks: JoinSet::new(), flights: Vec::new() }
    }

    pub(super) fn count(&self) -> usize {
        self.flights.len()
    }

    pub(super) fn launch(&mut self, batch: Batch, arrival: u64) {
        let (handler, batch) = (self.handler.clone(), Arc::new(batch));
        let shared = batch.clone();
        let task = self.tasks.spawn(async move { handler.handle(&shared).await });
        self.flights.push(Flight { batch, arrival, task });
    }

    pub(super) fn busy(&self) -> Busy {
        let mut busy = Busy::default();
        self.flights.iter().for_each(|flight| busy.add(&flight.batch, flight.arrival));
        busy
    }

    pub(super) fn carries(&self, wanted: impl Fn(&Message) -> bool) -> bool {
        self.flights.iter().any(|flight| flight.batch.messages.iter().any(&wanted))
    }

    /// Cancels the batches that hold nothing but `unwanted` messages. They still land.
    pub(super) fn abandon(&self, unwanted: impl Fn(&Message) -> bool) {
        let useless = |flight: &&Flight| flight.batch.messages.iter().all(&unwanted);
        self.flights.iter().filter(useless).for_each(|flight| flight.task.abort());
    }

    /// `None` when nothing is in flight. Safe to drop and call again.
    pub(super) async fn land(&mut self) -> Option<(Arc<Batch>, Landing)> {
        let (id, landing) = match self.tasks.join_next_with_id().await? {
            Ok((id, Ok(()))) => (id, Landing::Handled),
            Ok((id, Err(halt))) => (id, Landing::Halted(halt)),
            Err(error) if error.is_cancelled() => (error.id(), Landing::Abandoned),
            Err(panic) => (panic.id(), Landing::Halted(panic.into())),
        };
        let index = self.flights.iter().position(|flight| flight.task.id() == id)?;
        Some((self.flights.swap_remove(index).batch, landing))
    }
}
