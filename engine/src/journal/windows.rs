//! Cuts a [`Feed`] into windows of a given size. To the engine, each is a whole journal.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use replay_common::{Error, ErrorKind};

use super::{Event, Feed, Item, Journal, Lease, LeaseId, Request, Start};

/// Makes tombstones and tiny messages count.
const MESSAGE_OVERHEAD: u64 = 32;

pub struct Windows {
    feed: Feed,
    /// Each log, and the offset before which the engine has handled all.
    positions: BTreeMap<LeaseId, (Arc<Lease>, i64)>,
    ends: BTreeMap<LeaseId, (Arc<Lease>, i64)>,
    /// Read from the feed, and not yet passed on.
    held: VecDeque<Item>,
    has_feed_ended: bool,
    /// The sum of the steps that the positions have made.
    advance: Arc<AtomicU64>,
    window: Window,
}

#[derive(Default)]
struct Window {
    announcements: VecDeque<Event>,
    room: u64,
    is_wanted: bool,
    is_closed: bool,
}

impl Windows {
    /// Waits until the feed names its logs. `advance` rises by each offset that is handled.
    pub async fn new(mut feed: Feed, advance: Arc<AtomicU64>) -> Result<Self, Error> {
        let starts = match feed.next().await {
            Event::Assigned(starts) => starts,
            Event::Ended(Err(error)) | Event::Failed(error) => return Err(error),
            _ => return Err(Error::new(ErrorKind::Setup, "the journal's reader did not name its logs")),
        };
        let positions = starts.into_iter().map(|start| (start.lease.id, (start.lease, start.offset))).collect();
        let (ends, held, window) = Default::default();
        Ok(Self { feed, positions, ends, held, has_feed_ended: false, advance, window })
    }

    /// Starts the next window. It ends with the message that takes it past `bytes`.
    pub fn open(&mut self, bytes: u64) {
        let starts = self.positions().map(|(lease, offset)| Start { lease: lease.clone(), offset, commit: false });
        let announcements =
            [Event::Assigned(starts.collect()), Event::Ends(self.ends.values().cloned().collect())].into();
        self.window = Window { announcements, room: bytes.max(1), ..Window::default() };
    }

    pub fn positions(&self) -> impl Iterator<Item = (&Arc<Lease>, i64)> {
        self.positions.values().map(|(lease, offset)| (lease, *offset))
    }

    /// Whether every message was in a window.
    pub fn is_at_end(&self) -> bool {
        self.has_feed_ended && self.held.is_empty()
    }

    fn take_what_fits(&mut self) -> Vec<Item> {
        let room = &mut self.window.room;
        let fits = |item: &&Item| match item {
            Item::Message(_) if *room == 0 => false,
            Item::Message(message) => {
                *room = room.saturating_sub(message.value.as_ref().map_or(0, |it| it.len() as u64) + MESSAGE_OVERHEAD);
                true
            }
            Item::Gap { .. } => true,
        };
        let count = self.held.iter().take_while(fits).count();
        self.held.drain(..count).collect()
    }
}

#[async_trait]
impl Journal for Windows {
    fn request(&mut self, request: Request) {
        match request {
            Request::Read => self.window.is_wanted = true,
            Request::Close => self.window.is_closed = true,
            Request::Commit(commits) => {
                for (lease, offset) in commits {
                    if let Some((_, before)) = self.positions.insert(lease.id, (lease, offset)) {
                        self.advance.fetch_add(offset.abs_diff(before), Ordering::Relaxed);
                    }
                }
            }
            Request::Hold(_) | Request::Released => {}
        }
    }

    async fn next(&mut self) -> Event {
        if self.window.is_closed {
            return Event::Closed;
        }
        if let Some(announcement) = self.window.announcements.pop_front() {
            return announcement;
        }
        if !self.window.is_wanted {
            return std::future::pending().await;
        }
        let mut outcome = Ok(());
        while self.held.is_empty() && !self.has_feed_ended && outcome.is_ok() {
            self.feed.request(Request::Read);
            match self.feed.next().await {
                Event::Items(items) => self.held.extend(items),
                Event::Ends(ends) => {
                    self.ends.extend(ends.iter().map(|(lease, end)| (lease.id, (lease.clone(), *end))));
                    return Event::Ends(ends);
                }
                Event::Ended(Ok(())) => self.has_feed_ended = true,
                Event::Ended(Err(error)) => outcome = Err(error),
                other => return other,
            }
        }
        self.window.is_wanted = false;
        match self.take_what_fits() {
            items if items.is_empty() => Event::Ended(outcome),
            items => Event::Items(items),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;
    use std::time::Duration;

    use parking_lot::Mutex;
    use replay_common::{Tally, Vocabulary};
    use replay_model::ObjectType;

    use super::*;
    use crate::batches::{Batch, Engine, Halt, Handler};
    use crate::journal::{Log, Message};

    #[derive(Default)]
    struct SlowAtFirst(Mutex<Vec<i64>>);

    #[async_trait]
    impl Handler for SlowAtFirst {
        async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
            tokio::time::sleep(Duration::from_millis(100 - batch.messages[0].offset.unsigned_abs())).await;
            self.0.lock().extend(batch.messages.iter().map(|message| message.offset));
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_message_is_in_one_window_and_staged_types_keep_their_order() {
        let ((sender, feed), lease) = (Feed::new(), Lease::new(Log::Records));
        tokio::spawn(async move {
            let message = |offset| {
                let value = Some(vec![0; 68].into());
                Item::Message(Message::new(lease.clone(), offset, ObjectType::Content, value))
            };
            for event in [
                Event::Assigned(vec![Start { lease: lease.clone(), offset: 0, commit: false }]),
                Event::Items((0..4).map(message).collect()),
                Event::Items((10..12).map(message).chain([Item::Gap { lease: lease.clone(), until: 20 }]).collect()),
                Event::Ended(Ok(())),
            ] {
                sender.send(event).await.ok();
            }
        });
        let (advance, mut seen) = (Arc::<AtomicU64>::default(), Vec::new());
        let mut windows = Windows::new(feed, advance.clone()).await.unwrap();
        while !windows.is_at_end() {
            let handler = Arc::<SlowAtFirst>::default();
            let engine = Engine {
                batch_size: NonZeroUsize::new(1),
                concurrency: 4,
                memory_limit: 1 << 20,
                stop_after: None,
                rate_limit: tokio::sync::watch::channel(Default::default()).1,
                staged_types: &[ObjectType::Content],
                stop: Default::default(),
                tally: Tally::new(Vocabulary::REPLAY),
            };
            windows.open(250);
            engine.run(&mut windows, handler.clone()).await.unwrap();
            seen.push((handler.0.lock().clone(), windows.positions().next().unwrap().1));
        }
        assert_eq!(seen, [(vec![0, 1, 2], 3), (vec![3, 10, 11], 20)]);
        assert_eq!(advance.load(Ordering::Relaxed), 20);
    }
}
