//! Cuts a run of bytes, from wherever they come, into items.

use std::io::{self, Read};

use super::split_item;
use crate::DecodeError;

pub struct Reader<R> {
    input: R,
    read_size: usize,
    largest_item: usize,
    /// What has been read and is not yet a whole item.
    buffer: Vec<u8>,
    /// The place of the buffer's first byte in the input.
    offset: u64,
}

/// Why the input cannot be read from this byte on.
#[derive(Debug, thiserror::Error)]
#[error("byte {offset}: {problem}")]
pub struct StreamError {
    pub offset: u64,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("no [type, value] item starts here ({0})")]
    NoItem(DecodeError),
    #[error("the file is cut off in this item")]
    CutOff,
    #[error("this item is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("cannot read on: {0}")]
    Input(io::Error),
}

impl<R: Read> Reader<R> {
    /// Memory grows only with the bytes that arrive, whatever their headers promise.
    pub fn new(input: R, read_size: usize, largest_item: usize) -> Self {
        Self { input, read_size: read_size.max(1), largest_item, buffer: Vec::new(), offset: 0 }
    }

    /// For an input that was moved to this offset, where an item starts.
    #[must_use]
    pub fn starting_at(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// Reads on, and gives `each` the offset, type name and value of every item that is now whole. Returns whether
    /// there may be more. An error comes after all the items before it.
    pub fn read_some(&mut self, mut each: impl FnMut(u64, &[u8], &[u8])) -> Result<bool, StreamError> {
        let filled = self.fill();
        let mut rest = self.buffer.as_slice();
        let framed = loop {
            let item = match split_item(rest) {
                Ok(Some(item)) => item,
                other => break other,
            };
            each(self.offset, &rest[item.type_name], &rest[item.value.clone()]);
            self.offset += item.value.end as u64;
            rest = &rest[item.value.end..];
        };
        self.buffer.drain(..self.buffer.len() - rest.len());
        let problem = match (framed, filled) {
            (Err(error), _) => Problem::NoItem(error),
            (_, Err(error)) => Problem::Input(error),
            _ if self.buffer.len() >= self.largest_item => Problem::TooLarge(self.largest_item),
            (_, Ok(false)) if !self.buffer.is_empty() => Problem::CutOff,
            (_, Ok(more)) => return Ok(more),
        };
        Err(StreamError { offset: self.offset, problem })
    }

    /// Returns false at the end of the input.
    fn fill(&mut self) -> io::Result<bool> {
        let had = self.buffer.len();
        let room = self.largest_item.saturating_sub(had);
        if had >= self.read_size {
            // An item is scanned from its start each time, so a large one must grow by doubling.
            self.buffer.reserve_exact(had.min(room));
            return Ok(self.input.by_ref().take(had.min(room) as u64).read_to_end(&mut self.buffer)? > 0);
        }
        // One read, so that what a pipe has delivered does not wait for more.
        self.buffer.resize(had + self.read_size.min(room), 0);
        self.buffer.shrink_to(2 * self.read_size);
        let read = loop {
            match self.input.read(&mut self.buffer[had..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => break other,
            }
        };
        self.buffer.truncate(had + read.as_ref().map_or(0, |count| *count));
        Ok(read? > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITEM: &[u8] = b"\x92\xa6origin\x81\xa3url\xa1a";

    fn read_all(bytes: &[u8], largest_item: usize) -> (Vec<(u64, usize)>, Result<(), String>) {
        let (mut reader, mut items) = (Reader::new(bytes, 4, largest_item), Vec::new());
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
            let expected = (vec![(0, 7)], Err("byte 15: the file is cut off in this item".into()));
            assert_eq!(read_all(&[ITEM, &ITEM[..cut]].concat(), 100), expected);
        }
    }

    #[test]
    fn an_item_may_be_as_large_as_the_limit() {
        assert_eq!(read_all(&ITEM.repeat(3), 15), (vec![(0, 7), (15, 7), (30, 7)], Ok(())));
        assert_eq!(read_all(ITEM, 14), (vec![], Err("byte 0: this item is larger than the limit of 14 bytes".into())));
    }
}
