//! A consumer group that delivers in fits, takes partitions away with and without notice, and loses commits.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fastrand::Rng;
use replay_model::ObjectType;
use tokio::time::{Instant, sleep_until};

use super::world::{Lie, Nature, Shared, VisitOrder, World, span};
use crate::batches::Engine;
use crate::journal::{Event, Item, Journal, Lease, Log, Message, Request, Start};

const LARGEST_CHUNK: usize = 4;

pub(super) struct ScriptedJournal {
    world: Shared,
    /// By the index of the log.
    held: BTreeMap<usize, Held>,
    /// The logs that the engine has yet to release.
    revoking: Option<Vec<usize>>,
    wanted: bool,
    closing: bool,
    next_at: Instant,
    /// The buffer and weight of each message handed over, to see how much of them is alive.
    handed_over: Vec<(Weak<[u8]>, usize)>,
    memory_limit: usize,
    /// Outside the budget: a chunk that waits, a message that goes alone, and an object that each batch keeps back as evidence.
    exempt_messages: usize,
}

struct Held {
    lease: Arc<Lease>,
    position: i64,
    unsent_commit: Option<i64>,
    is_lost: bool,
}

impl ScriptedJournal {
    pub(super) fn new(world: Shared, engine: &Engine) -> Self {
        world.lock().visit_order = VisitOrder::default();
        Self {
            world,
            held: BTreeMap::new(),
            revoking: None,
            wanted: false,
            closing: false,
            next_at: Instant::now(),
            handed_over: Vec::new(),
            memory_limit: engine.memory_limit,
            exempt_messages: LARGEST_CHUNK + 1 + engine.concurrency,
        }
    }

    fn step(&mut self, world: &mut World) -> Option<Event> {
        let (mut rng, is_rough) = world.dice();
        self.next_at = Instant::now() + span(&mut rng, if self.wanted && self.has_unread(world) { 30 } else { 1500 });
        if !is_rough || rng.bool() {
            self.send_commits(world);
        }
        let unassigned: Vec<usize> = (0..world.logs.len()).filter(|log| !self.held.contains_key(log)).collect();
        match rng.u8(..12) {
            _ if self.revoking.is_some() => None,
            _ if world.is_over() => Some(Event::Ended(Ok(()))),
            0 if is_rough && !self.held.is_empty() => Some(self.revoke(world, &mut rng)),
            roll if !unassigned.is_empty() && (roll < 8 || !is_rough) => {
                Some(self.assign(world, &unassigned, &mut rng))
            }
            _ if self.wanted => self.deliver(world, &mut rng),
            _ => None,
        }
    }

    fn has_unread(&self, world: &World) -> bool {
        world.logs.iter().enumerate().any(|(index, log)| self.held.get(&index).is_none_or(|it| it.position < log.end))
    }

    fn send_commits(&mut self, world: &mut World) {
        for (log, held) in &mut self.held {
            world.logs[*log].committed = held.unsent_commit.take().unwrap_or(world.logs[*log].committed);
        }
    }

    fn assign(&mut self, world: &mut World, logs: &[usize], rng: &mut Rng) -> Event {
        let starts = logs.iter().map(|&log| {
            world.advance_elsewhere(log, if rng.u8(..4) == 0 { rng.i64(0..6) } else { 0 });
            let (lease, offset) = (Lease::new(Log::File(log.to_string())), world.logs[log].committed);
            self.held.insert(log, Held { lease: lease.clone(), position: offset, unsent_commit: None, is_lost: false });
            Start { lease, offset, commit: rng.bool() }
        });
        Event::Assigned(starts.collect())
    }

    fn revoke(&mut self, world: &mut World, rng: &mut Rng) -> Event {
        let (is_eager, lost) = (rng.bool(), rng.u8(..3) == 0);
        let mut revoked: Vec<_> = self.held.iter_mut().filter(|_| is_eager || rng.bool()).collect();
        revoked.iter_mut().filter(|_| lost).for_each(|(_, held)| (held.is_lost, held.unsent_commit) = (true, None));
        revoked.iter().for_each(|(log, _)| world.visit_order.revoked(**log));
        self.revoking = Some(revoked.iter().map(|(log, _)| **log).collect());
        Event::Revoked { leases: revoked.iter().map(|(_, held)| held.lease.clone()).collect(), lost }
    }

    fn deliver(&mut self, world: &mut World, rng: &mut Rng) -> Option<Event> {
        self.check_memory(world);
        let mut items = Vec::new();
        for _ in 0..rng.usize(1..=LARGEST_CHUNK) {
            let unread = self.held.iter_mut().filter(|(log, held)| held.position < world.logs[**log].end);
            let Some((index, held)) = rng.choice(unread.collect::<Vec<_>>()) else { break };
            let (log, lease) = (&world.logs[*index], held.lease.clone());
            let Some((offset, nature, value)) = log.messages.iter().find(|message| message.0 >= held.position) else {
                held.position = log.end;
                items.push(Item::Gap { lease, until: log.end });
                continue;
            };
            // Now and then a message comes twice, as after a pause.
            held.position = offset + i64::from(rng.u8(..30) > 0);
            let buffer: Arc<[u8]> = value.as_slice().into();
            let value = (*nature != Nature::Tombstone).then(|| Bytes::from_owner(buffer.clone()));
            let message = Message::new(lease, *offset, log.object_type, value);
            if message.value.is_some() {
                world.visit_order.delivered(log.object_type, (*index, *offset));
            }
            self.handed_over.push((Arc::downgrade(&buffer), message.weight()));
            items.push(Item::Message(message));
        }
        if world.lie == Some(Lie::StatusesOvertakeVisits) {
            items.sort_by_key(|it| !matches!(it, Item::Message(it) if it.object_type == ObjectType::OriginVisitStatus));
        }
        self.wanted = items.is_empty();
        (!items.is_empty()).then_some(Event::Items(items))
    }

    fn check_memory(&mut self, world: &mut World) {
        self.handed_over.retain(|(buffer, _)| buffer.strong_count() > 0);
        self.handed_over.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        let alive: usize = self.handed_over.iter().skip(self.exempt_messages).map(|(_, weight)| weight).sum();
        if alive > self.memory_limit {
            world.violate(format!("{alive} bytes are in memory, over a budget of {}", self.memory_limit));
        }
    }
}

#[async_trait]
impl Journal for ScriptedJournal {
    fn request(&mut self, request: Request) {
        let shared = self.world.clone();
        let mut world = shared.lock();
        let (mut rng, is_rough) = world.dice();
        let last_commit_arrives = !is_rough || rng.u8(..4) > 0;
        match request {
            Request::Read => {
                self.wanted = true;
                self.next_at = self.next_at.min(Instant::now() + Duration::from_millis(1));
            }
            Request::Hold(_) => {}
            Request::Commit(offsets) => {
                for (lease, offset) in offsets {
                    match self.held.iter_mut().find(|(_, held)| held.lease.id == lease.id && !held.is_lost) {
                        Some((log, held)) => {
                            world.judge_commit(*log, offset);
                            held.unsent_commit = Some(offset);
                        }
                        None => world.violate(format!("commit {offset} is for a partition that is no longer ours")),
                    }
                }
            }
            Request::Released | Request::Close => {
                if last_commit_arrives {
                    self.send_commits(&mut world);
                }
                self.closing = matches!(request, Request::Close);
                self.revoking.take().into_iter().flatten().for_each(|log| drop(self.held.remove(&log)));
            }
        }
    }

    async fn next(&mut self) -> Event {
        while !self.closing {
            sleep_until(self.next_at).await;
            if let Some(event) = self.step(&mut self.world.clone().lock()) {
                return event;
            }
        }
        Event::Closed
    }
}
