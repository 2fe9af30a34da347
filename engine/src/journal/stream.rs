//! `cls: stream`: a file of `[type, value]` items as a journal. It keeps no offsets, so each run starts at its top.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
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
    open_at(path, types, 0)
}

/// Goes on from a `position` that the engine committed: one past the first byte of the last item that it handled.
/// Blocks, as a compressed file must be read up to there.
pub fn open_at(path: &Path, types: &[ObjectType], position: i64) -> Result<Feed, Error> {
    let name = path.display().to_string();
    let input = open_input(path, first_byte(position)).map_err(|error| {
        let remedy = "Check its path; a relative one starts at the current directory.";
        Error::setup(format!("cannot open the stream file {name}: {error}"), remedy)
    })?;
    let types = ObjectType::or_all(types).to_vec();
    let (sender, feed) = Feed::new();
    std::thread::spawn(move || send_all(input, position, &name, &types, &sender));
    Ok(feed)
}

/// The last handled item is read again, as its length is not known. The engine drops it.
fn first_byte(position: i64) -> u64 {
    position.unsigned_abs().saturating_sub(1)
}

/// A name that ends in `.zst` means that it is compressed.
pub fn open_input(path: &Path, from: u64) -> io::Result<Box<dyn Read + Send>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    let mut file = File::open(path)?;
    if path.extension().is_some_and(|extension| extension == "zst") {
        let mut decoder = zstd::Decoder::new(file)?;
        io::copy(&mut decoder.by_ref().take(from), &mut io::sink())?;
        return Ok(Box::new(decoder));
    }
    if from > 0 {
        file.seek(SeekFrom::Start(from))?;
    }
    Ok(Box::new(file))
}

/// Returns early once nobody listens.
fn send_all(
    input: impl Read,
    position: i64,
    name: &str,
    types: &[ObjectType],
    sender: &mpsc::Sender<Event>,
) -> Option<()> {
    let lease: Arc<Lease> = Lease::new(Log::File(name.to_owned()));
    sender
        .blocking_send(Event::Assigned(vec![Start { lease: lease.clone(), offset: position, commit: false }]))
        .ok()?;
    let mut reader = Reader::new(input, CHUNK_BYTES, LARGEST_MESSAGE).starting_at(first_byte(position));
    let mut noticed = HashSet::new();
    loop {
        let mut items = Vec::new();
        let more = reader.read_some(|offset, type_name, value| {
            let type_name = String::from_utf8_lossy(&type_name[..type_name.len().min(64)]);
            match ObjectType::from_name(&type_name) {
                Some(object_type) if types.contains(&object_type) => {
                    let (offset, value) = (offset.cast_signed(), Some(Bytes::copy_from_slice(value)));
                    items.push(Item::Message(Message::new(lease.clone(), offset, object_type, value)));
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
