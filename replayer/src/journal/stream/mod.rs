//! `cls: stream`: a file of `[type, value]` items as a journal. It keeps no offsets, so each run starts at its top.

mod reader;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use replay_backends::{Error, ErrorKind};
use replay_model::ObjectType;
use tokio::sync::mpsc;

use super::{Event, Item, Journal, Lease, Log, Message, Request, Start};
use reader::Reader;

pub(crate) struct StreamJournal {
    events: mpsc::Receiver<Event>,
    /// Starts true, for the assignment.
    wanted: bool,
    closed: bool,
}

impl StreamJournal {
    /// Reads `types`, or all if there are none.
    pub(crate) fn open(path: &Path, types: &[ObjectType]) -> Result<Self, Error> {
        let reader = Reader::open(path)?;
        let lease = Lease::new(Log::File(path.display().to_string()));
        let types = if types.is_empty() { ObjectType::ALL.to_vec() } else { types.to_vec() };
        let (sender, events) = mpsc::channel(1);
        std::thread::spawn(move || send_all(reader, &lease, &types, &sender));
        Ok(Self { events, wanted: true, closed: false })
    }
}

/// Returns early once nobody listens.
fn send_all(mut reader: Reader, lease: &Arc<Lease>, types: &[ObjectType], sender: &mpsc::Sender<Event>) -> Option<()> {
    sender.blocking_send(Event::Assigned(vec![Start { lease: lease.clone(), offset: 0, commit: false }])).ok()?;
    loop {
        let mut items = Vec::new();
        let more = reader.read_some(|offset, object_type, value| {
            if types.contains(&object_type) {
                let value = Some(bytes::Bytes::copy_from_slice(value));
                items.push(Item::Message(Message { lease: lease.clone(), offset, object_type, value }));
            }
        });
        if !items.is_empty() {
            sender.blocking_send(Event::Items(items)).ok()?;
        }
        if more != Ok(true) {
            return sender.blocking_send(Event::Ended(more.map(drop))).ok();
        }
    }
}

#[async_trait]
impl Journal for StreamJournal {
    fn request(&mut self, request: Request) {
        match request {
            Request::Read => self.wanted = true,
            Request::Close => self.closed = true,
            Request::Hold(_) | Request::Commit(_) | Request::Released => {}
        }
    }

    async fn next(&mut self) -> Event {
        if self.closed {
            return Event::Closed;
        }
        if !self.wanted {
            return std::future::pending().await;
        }
        let gone = || Event::Failed(Error::new(ErrorKind::Setup, "the stream's reader stopped unexpectedly"));
        let event = self.events.recv().await.unwrap_or_else(gone);
        self.wanted = matches!(event, Event::Assigned(_));
        event
    }
}
