//! `cls: stream`: a file of `[type, value]` items as a journal. It keeps no offsets, so each run starts at its top.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use replay_common::Error;
use replay_kafka::LARGEST_MESSAGE;
use replay_model::ObjectType;
use replay_model::stream::{Problem, Reader, StreamError};
use tokio::sync::mpsc;

use super::{CHUNK_BYTES, Event, Feed, Item, Lease, Log, Message, Start};

/// Past this many, types that are not ours are left out without a further notice.
const MOST_NOTICES: usize = 16;

/// Reads `types`, or all if there are none.
pub fn open(path: &Path, types: &[ObjectType]) -> Result<Feed, Error> {
    let name = path.display().to_string();
    let input = open_input(path).map_err(|error| {
        let remedy = "Check its path; a relative one starts at the current directory.";
        Error::setup(format!("cannot open the stream file {name}: {error}"), remedy)
    })?;
    let types = ObjectType::or_all(types).to_vec();
    let (sender, feed) = Feed::new();
    std::thread::spawn(move || send_all(input, &name, &types, &sender));
    Ok(feed)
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
