//! Cuts a stream file into its items.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use replay_backends::Error;
use replay_model::ObjectType;
use replay_model::stream::split_item;

use crate::journal::{CHUNK_BYTES, LARGEST_MESSAGE};

/// Past this many, other types are left out without a further notice.
const MOST_NOTICES: usize = 16;

pub(super) struct Reader {
    input: Box<dyn Read + Send>,
    name: String,
    /// What has been read and is not yet a whole item.
    buffer: Vec<u8>,
    /// The place of the buffer's first byte in the file, after decompression.
    offset: i64,
    noticed: HashSet<String>,
}

impl Reader {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let name = path.display().to_string();
        let open = || -> io::Result<Box<dyn Read + Send>> {
            Ok(match path.extension() {
                _ if name == "-" => Box::new(io::stdin()),
                Some(extension) if extension == "zst" => Box::new(zstd::Decoder::new(File::open(path)?)?),
                _ => Box::new(File::open(path)?),
            })
        };
        match open() {
            Ok(input) => Ok(Self::new(input, name)),
            Err(error) => Err(Error::setup(
                format!("cannot open the stream file {name}: {error}"),
                "Check its path; a relative one starts at the current directory.",
            )),
        }
    }

    fn new(input: Box<dyn Read + Send>, name: String) -> Self {
        Self { input, name, buffer: Vec::new(), offset: 0, noticed: HashSet::new() }
    }

    /// Reads on, and gives `each` the offset, type and value of every item that is now whole. Returns whether there may
    /// be more. An error comes after all the items before it.
    pub(super) fn read_some(&mut self, mut each: impl FnMut(i64, ObjectType, &[u8])) -> Result<bool, Error> {
        let filled = self.fill();
        let mut used = 0;
        let framed = loop {
            let rest = &self.buffer[used..];
            let item = match split_item(rest) {
                Ok(Some(item)) => item,
                other => break other.map(drop),
            };
            let name = String::from_utf8_lossy(&rest[item.type_name]);
            match ObjectType::from_name(&name) {
                Some(object_type) => each(self.offset + used as i64, object_type, &rest[item.value.clone()]),
                None if self.noticed.len() < MOST_NOTICES => {
                    let name: String = name.chars().take(64).collect();
                    if self.noticed.insert(name.clone()) {
                        tracing::warn!("ignoring the items of type {name:?} in {}: it is no object type", self.name);
                    }
                }
                None => {}
            }
            used += item.value.end;
        };
        self.buffer.drain(..used);
        self.offset += used as i64;

        const DAMAGED: &str = "The items before that byte were read. Get a whole copy of the file, and run again.";
        match (framed, filled) {
            (Err(error), _) => Err(self.error(
                &format!("no [type, value] item starts here ({error})"),
                "Check that this is a stream file. A compressed one needs a name that ends in .zst.",
            )),
            (_, Err(error)) => Err(self.error(&format!("cannot read on: {error}"), DAMAGED)),
            (_, Ok(false)) if !self.buffer.is_empty() => Err(self.error("the file is cut off in this item", DAMAGED)),
            _ if self.buffer.len() > LARGEST_MESSAGE => {
                Err(self
                    .error(&format!("this item is larger than the limit of {} MiB", LARGEST_MESSAGE >> 20), DAMAGED))
            }
            (_, Ok(more)) => Ok(more),
        }
    }

    /// Returns false at the end of the input.
    fn fill(&mut self) -> io::Result<bool> {
        let had = self.buffer.len();
        if had >= CHUNK_BYTES {
            // An item is scanned from its start each time, so a large one must grow by doubling.
            let wanted = had.min(LARGEST_MESSAGE + 1 - had.min(LARGEST_MESSAGE));
            return Ok(self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? > 0);
        }
        // One read, so that what a pipe has delivered does not wait for more.
        self.buffer.resize(had + CHUNK_BYTES, 0);
        self.buffer.shrink_to(2 * CHUNK_BYTES);
        let read = loop {
            match self.input.read(&mut self.buffer[had..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => break other,
            }
        };
        self.buffer.truncate(had + read.as_ref().map_or(0, |count| *count));
        Ok(read? > 0)
    }

    fn error(&self, problem: &str, remedy: &str) -> Error {
        Error::setup(format!("stream file {}, byte {}: {problem}", self.name, self.offset), remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITEM: &[u8] = b"\x92\xa6origin\x81\xa3url\xa1a";

    fn read_all(bytes: Vec<u8>) -> (Vec<(i64, usize)>, Result<(), String>) {
        let mut reader = Reader::new(Box::new(io::Cursor::new(bytes)), "f".into());
        let mut items = Vec::new();
        loop {
            match reader.read_some(|offset, _, value| items.push((offset, value.len()))) {
                Ok(true) => {}
                end => return (items, end.map(drop).map_err(|error| error.to_string())),
            }
        }
    }

    #[test]
    fn a_file_cut_anywhere_gives_the_whole_items_and_names_the_byte() {
        for cut in 1..ITEM.len() {
            let (items, end) = read_all([ITEM, &ITEM[..cut]].concat());
            assert_eq!(items, [(0, 7)]);
            assert_eq!(end, Err("stream file f, byte 15: the file is cut off in this item".into()));
        }
    }

    #[test]
    fn items_larger_than_a_read_are_whole_and_other_types_are_left_out() {
        let large = [b"\x92\xa6origin\xc6\x00\x30\x00\x00", &vec![0; 3 << 20][..]].concat();
        let (items, end) = read_all([b"\x92\xa1x\xc0", &large[..], ITEM].concat());
        assert_eq!((items, end), (vec![(4, 5 + (3 << 20)), (17 + (3 << 20), 7)], Ok(())));
    }
}
