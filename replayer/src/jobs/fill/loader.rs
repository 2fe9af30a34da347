//! Takes the journal into the archive, window after window.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use replay_common::Tally;
use replay_engine::Statsd;
use replay_engine::batches::{Engine, Pacer, RateLimit};
use replay_engine::failures::{Recorder, Reporter};
use replay_engine::handler::{Decoder, ReplayHandler};
use replay_engine::journal::{Lease, Log, Windows};
use replay_kafka::Commit;
use replay_storage::fill::{Fill, Pace, Phase};
use replay_storage::{Pipeline, Retrying};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::bookmark::{Bookmark, LogMark};
use super::progress::Tracker;
use super::source::Source;
use crate::config::ReplayerConfig;
use crate::takedowns::{Gate, Guard};

/// Each window that is lost halves the next, up to so many times. So a fill gets on even between frequent outages.
const MOST_HALVINGS: u32 = 4;

pub(super) struct Loader<'a> {
    pub pipeline: &'a Pipeline,
    pub replayer: &'a ReplayerConfig,
    pub batch_size: Option<NonZeroUsize>,
    pub decoder: Decoder,
    pub reporter: Option<Arc<dyn Reporter>>,
    pub gate: Option<Arc<Gate>>,
    pub rate_limit: watch::Receiver<RateLimit>,
    pub statsd: Arc<Statsd>,
    pub tally: Arc<Tally>,
    pub tracker: &'a Tracker,
    pub halvings: AtomicU32,
}

impl Loader<'_> {
    pub(super) async fn load(
        &self,
        fill: &dyn Fill,
        source: &dyn Source,
        bookmark: &mut Bookmark,
    ) -> anyhow::Result<()> {
        let handler = Arc::new(self.handler(fill)?);
        let (feed, expired) = source.read(bookmark).await?;
        let mut windows = Windows::new(feed, self.tracker.in_window.clone()).await?;
        let places: BTreeMap<_, _> = bookmark.logs.iter().map(LogMark::partition).zip(0..).collect();
        let place_of = |lease: &Lease| match &lease.log {
            Log::Topic { partition, .. } => places.get(partition).copied(),
            Log::Storage(part) => Some(part.number),
            Log::File(_) | Log::Records => Some(0),
        };
        for (lease, _) in windows.positions() {
            if let Some(log) = place_of(lease).and_then(|place| bookmark.logs.get(place)) {
                *lease.coverage.lock() = log.commit().coverage;
            }
        }
        while !bookmark.is_loaded {
            let size = fill.open_window().await?;
            let halvings = self.halvings.load(Ordering::Relaxed);
            self.halvings.store((halvings + 1).min(MOST_HALVINGS), Ordering::Relaxed);
            windows.open(size >> halvings);
            self.engine(fill).run(&mut windows, handler.clone()).await?;

            let expired = expired();
            for (lease, offset) in windows.positions() {
                let Some(log) = place_of(lease).and_then(|place| bookmark.logs.get_mut(place)) else { continue };
                if let Some(part) = lease.part() {
                    part.commit(offset);
                    *log = LogMark::of_part(part.committed());
                    continue;
                }
                let (partition, coverage) = (log.partition(), lease.coverage.lock().for_commit(offset));
                let expired = expired.iter().filter(|(of, _)| *of == partition).map(|(_, span)| span);
                log.advance(Commit { offset, coverage, ..log.commit() }, expired);
            }
            bookmark.is_loaded = windows.is_at_end();
            fill.commit_window(bookmark.text()?, self.pace()).await?;
            self.tracker.note(bookmark);
            self.tracker.meter.set(Phase::Reading, "", 0.0);
            self.halvings.store(halvings.saturating_sub(1), Ordering::Relaxed);
        }
        Ok(())
    }

    fn handler(&self, fill: &dyn Fill) -> anyhow::Result<ReplayHandler> {
        let Self { pipeline, replayer, decoder, reporter, gate, statsd, tally, .. } = self;
        let layers = Guard::around(pipeline.wrap(fill.storage())?, gate.as_ref(), None);
        let storage = Arc::new(Retrying::new(layers, replayer.deadlines, tally.outages.clone()));
        let recorder = Recorder { reporter: reporter.clone(), outages: tally.outages.clone() };
        let handler =
            ReplayHandler::new(decoder.clone(), storage, recorder, pipeline.tenacity, tally.clone(), statsd.clone());
        Ok(handler.noting(gate.clone().map(|gate| gate as _)))
    }

    fn engine(&self, fill: &dyn Fill) -> Engine {
        Engine {
            batch_size: self.batch_size,
            concurrency: self.replayer.concurrency(self.pipeline),
            memory_limit: self.replayer.memory_limit,
            stop_after: None,
            rate_limit: self.rate_limit.clone(),
            staged_types: fill.staged_types(),
            stop: CancellationToken::new(),
            tally: self.tally.clone(),
        }
    }

    fn pace(&self) -> Pace {
        let mut limit = self.rate_limit.clone();
        let mut pacer = Pacer::new(limit.borrow_and_update().clone());
        Box::new(move |object_type| {
            if limit.has_changed().unwrap_or(false) {
                pacer = Pacer::new(limit.borrow_and_update().clone());
            }
            std::thread::sleep(pacer.pause_before(object_type, Instant::now()));
        })
    }
}
