//! The real journal and engine, in front of a storage that only remembers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use replay_common::{Tally, Vocabulary};
use replay_kafka::Affixes;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::cluster::{GROUP, Mock};
use super::until;
use crate::batches::{Batch, Ending, Engine, Halt, Handler, RateLimit};
use crate::journal::config::tests::read_kafka;
use crate::journal::kafka::shared::Shared;
use crate::journal::kafka::{KafkaJournal, PartitionProblems, Reports, TopicSelector};
use crate::journal::{Event, Journal, Request};

/// Room for some 570 short messages.
const MEMORY_LIMIT: usize = 300_000;

/// The mock's rebalances last a second less than a session.
pub(super) const RANGE: &str = "session.timeout.ms: 4000, heartbeat.interval.ms: 200";
pub(super) const COOPERATIVE: &str =
    "session.timeout.ms: 4000, heartbeat.interval.ms: 200, partition.assignment.strategy: cooperative-sticky";
pub(super) const BY_THE_BROKERS: &str = "group.protocol: consumer";

#[derive(Default)]
pub(super) struct Storage {
    values: Mutex<BTreeSet<String>>,
    pub is_stalled: AtomicBool,
    /// How many messages it has been given, repeats included.
    pub received: AtomicUsize,
}

impl Storage {
    pub(super) fn count(&self) -> usize {
        self.values.lock().len()
    }
}

#[async_trait]
impl Handler for Storage {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        self.received.fetch_add(batch.messages.len(), Ordering::Relaxed);
        while self.is_stalled.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let values = batch.messages.iter().filter_map(|it| it.value.as_ref());
        self.values.lock().extend(values.map(|value| String::from_utf8_lossy(value).into_owned()));
        Ok(())
    }
}

pub(super) struct Worker {
    pub shared: Arc<Shared>,
    /// The engine has been told that the journal has ended.
    pub has_heard_the_end: Arc<AtomicBool>,
    stop: CancellationToken,
    thread: Option<JoinHandle<anyhow::Result<Ending>>>,
}

impl Worker {
    /// `keys` are added to the `journal_client`.
    pub(super) fn start(mock: &Mock, storage: &Arc<Storage>, keys: &[&str]) -> Self {
        let (brokers, keys) = (mock.cluster().bootstrap_servers(), keys.join(", "));
        let (journal, kafka) =
            read_kafka(&format!("brokers: '{brokers}', group_id: {GROUP}, prefix: j, {keys}")).unwrap();
        let (wanted, tally) =
            (TopicSelector::new(&journal, &kafka, &[Affixes::default()]), Tally::new(Vocabulary::REPLAY));
        let reports = Reports { tally: tally.clone(), statsd: Arc::default(), problems: PartitionProblems::new() };
        let journal = KafkaJournal::open(kafka, &wanted, false, MEMORY_LIMIT, reports).unwrap();

        let (shared, stop, storage) = (journal.shared.clone(), CancellationToken::new(), storage.clone());
        let (_, rate_limit) = watch::channel(RateLimit::default());
        let (memory_limit, has_heard_the_end) = (MEMORY_LIMIT, Arc::<AtomicBool>::default());
        let engine = Engine {
            batch_size: None,
            concurrency: 2,
            memory_limit,
            stop_after: None,
            rate_limit,
            staged_types: &[],
            stop: stop.clone(),
            tally,
        };
        let mut journal = Overheard(journal, has_heard_the_end.clone());
        let thread = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .build()?
                .block_on(engine.run(&mut journal, storage))
        });
        Self { shared, has_heard_the_end, stop, thread: Some(thread) }
    }

    pub(super) fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    pub(super) fn problems(&self) -> String {
        self.shared.problems.summary()
    }

    pub(super) fn wait(&mut self) -> anyhow::Result<Ending> {
        until("the worker's end", || !self.is_running());
        self.thread.take().unwrap().join().unwrap()
    }

    pub(super) fn stop(&mut self) {
        self.stop.cancel();
        assert_eq!(self.wait().unwrap(), Ending::Stopped);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

struct Overheard(KafkaJournal, Arc<AtomicBool>);

#[async_trait]
impl Journal for Overheard {
    fn request(&mut self, request: Request) {
        self.0.request(request);
    }

    async fn next(&mut self) -> Event {
        let event = self.0.next().await;
        self.1.fetch_or(matches!(event, Event::Ended(_)), Ordering::Relaxed);
        event
    }
}
