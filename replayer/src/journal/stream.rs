//! `cls: stream`: a file of `[type, value]` items as a journal. It keeps no offsets, so each run starts at its top.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use replay_backends::{Error, ErrorKind};
use replay_model::ObjectType;
use replay_model::stream::{Problem, Reader, StreamError};
use tokio::sync::mpsc;

use super::{CHUNK_BYTES, Event, Item, Journal, LARGEST_MESSAGE, Lease, Log, Message, Request, Start};

/// Past this many, types that are not ours are left out without a further notice.
const MOST_NOTICES: usize = 16;

pub(crate) struct StreamJournal {
    events: mpsc::Receiver<Event>,
    /// Starts true, for the assignment.
    wanted: bool,
    closed: bool,
}

impl StreamJournal {
    /// Reads `types`, or all if there are none.
    pub(crate) fn open(path: &Path, types: &[ObjectType]) -> Result<Self, Error> {
        let name = path.display().to_string();
        let input = open_input(path).map_err(|error| {
            let remedy = "Check its path; a relative one starts at the current directory.";
            Error::setup(format!("cannot open the stream file {name}: {error}"), remedy)
        })?;
        let types = if types.is_empty() { ObjectType::ALL.to_vec() } else { types.to_vec() };
        let (sender, events) = mpsc::channel(1);
        std::thread::spawn(move || send_all(input, &name, &types, &sender));
        Ok(Self { events, wanted: true, closed: false })
    }
}

fn open_input(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(match path.extension() {
        _ if path == Path::new("-") => Box::new(io::stdin()),
        Some(extension) if extension == "zst" => Box::new(zstd::Decoder::new(File::open(path)?)?),
        _ => Box::new(File::open(path)?),
    })
}

/// Returns early once nobody listens.
fn send_all(input: impl Read, name: &str, types: &[ObjectType], sender: &mpsc::Sender<Event>) -> Option<()> {
    let lease: Arc<Lease> = Lease::new(Log::File(name.to_owned()));
    sender.blocking_send(Event::Assigned(vec![Start { lease: lease.clone(), offset: 0, commit: false }])).ok()?;
    let (mut reader, mut noticed) = (Reader::new(input, CHUNK_BYTES, LARGEST_MESSAGE), HashSet::new());
    loop {
        let mut items = Vec::new();
        let more = reader.read_some(|offset, type_name, value| {
            let type_name = String::from_utf8_lossy(&type_name[..type_name.len().min(64)]);
            match ObjectType::from_name(&type_name) {
                Some(object_type) if types.contains(&object_type) => {
                    let (offset, value) = (offset.cast_signed(), Some(Bytes::copy_from_slice(value)));
                    items.push(Item::Message(Message { lease: lease.clone(), offset, object_type, value }));
                }
                None if noticed.len() < MOST_NOTICES && noticed.insert(type_name.to_string()) => {
                    tracing::warn!("ignoring the items of type {type_name:?} in {name}: it is no object type");
                }
                _ => {}
            }
        });
        if !items.is_empty() {
            sender.blocking_send(Event::Items(items)).ok()?;
        }
        if !matches!(more, Ok(true)) {
            return sender.blocking_send(Event::Ended(more.map(drop).map_err(|error| explain(name, &error)))).ok();
        }
    }
}

fn explain(name: &str, error: &StreamError) -> Error {
    let remedy = match error.problem {
        Problem::NoItem(_) if error.offset == 0 => {
            "Check that this is a stream file. A compressed one needs a name that ends in .zst."
        }
        _ => "The items before that byte were read. Get a whole copy of the file, and run again.",
    };
    Error::setup(format!("stream file {name}, {error}"), remedy)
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
