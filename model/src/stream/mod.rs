//! The stream file: a plain run of `[type, value]` arrays.

mod reader;

use std::ops::Range;

pub use reader::{Problem, Reader, StreamError};

use crate::msgpack::{Encode, Frame, FrameError, write_array_head};
use crate::{DecodeError, ObjectType};

/// Where the parts of an item are. The item ends at `value.end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// The text alone, without its msgpack head.
    pub type_name: Range<usize>,
    pub value: Range<usize>,
}

/// Finds the first item of `bytes`, or `None` if more bytes are needed.
///
/// Only sizes are read, so that a bad value is a failure of its message and not of the file.
pub fn split_item(bytes: &[u8]) -> Result<Option<Item>, DecodeError> {
    match frame_item(bytes) {
        Ok(Some(item)) => Ok(Some(item)),
        Ok(None) => Err(DecodeError::Undecodable("expected an array of a type's name and a value".into())),
        Err(FrameError::Truncated) => Ok(None),
        Err(FrameError::ReservedMarker) => Err(DecodeError::Undecodable("0xc1 is no msgpack marker".into())),
    }
}

/// `None` if the bytes start with something else.
fn frame_item(bytes: &[u8]) -> Result<Option<Item>, FrameError> {
    let mut rest = bytes;
    let Frame::Array(2) = Frame::read(&mut rest)? else { return Ok(None) };
    let Frame::Str(name) = Frame::read(&mut rest)? else { return Ok(None) };
    let value_start = bytes.len() - rest.len();
    let mut frames_due = 1_usize;
    while frames_due > 0 {
        frames_due = (frames_due - 1).saturating_add(Frame::read(&mut rest)?.children());
    }
    Ok(Some(Item { type_name: value_start - name.len()..value_start, value: value_start..bytes.len() - rest.len() }))
}

/// Appends what comes before an item's value.
pub fn write_item_head(object_type: ObjectType, out: &mut Vec<u8>) {
    write_array_head(2, out);
    object_type.name().encode(out);
}
