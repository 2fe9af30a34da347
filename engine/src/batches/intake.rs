//! What the journal has handed over, and whether there is room to take it in. Pure.

use std::collections::VecDeque;

use crate::journal::{Item, Message};

pub(super) struct Intake {
    inbox: VecDeque<Item>,
    memory_limit: usize,
    /// The weight of every message that was taken in and is not yet given back.
    in_memory: usize,
    /// How many more messages with a value may be taken in.
    quota: Option<u64>,
}

impl Intake {
    pub(super) fn new(memory_limit: usize, quota: Option<u64>) -> Self {
        Self { inbox: VecDeque::new(), memory_limit, in_memory: 0, quota }
    }

    pub(super) fn receive(&mut self, items: Vec<Item>) {
        self.inbox.extend(items);
    }

    /// Whether anything is left that did not fit.
    pub(super) fn is_blocked(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub(super) fn is_quota_met(&self) -> bool {
        self.quota == Some(0)
    }

    /// The next item, if it fits. A message larger than the whole budget fits when it is alone.
    pub(super) fn take(&mut self) -> Option<Item> {
        if let Item::Message(message) = self.inbox.front()? {
            if self.is_quota_met() || (self.in_memory > 0 && self.in_memory + message.weight() > self.memory_limit) {
                return None;
            }
            self.in_memory += message.weight();
            self.quota = self.quota.map(|quota| quota - u64::from(message.value.is_some()));
        }
        self.inbox.pop_front()
    }

    pub(super) fn handled(&mut self, message: &Message) {
        self.in_memory -= message.weight();
    }

    /// Frees an unhandled message's memory, and its share of the quota.
    pub(super) fn dropped(&mut self, message: &Message) {
        self.handled(message);
        self.quota = self.quota.map(|quota| quota + u64::from(message.value.is_some()));
    }
}
