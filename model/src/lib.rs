//! The 13 object types of the Software Heritage journal, their msgpack form and their ids. No I/O, no async.
//!
//! Objects share the buffer that they were decoded from instead of owning a copy of each field.
//!
//! A message has under 4 GiB and at most [`MAX_DEPTH`] levels. Metadata that is kept has the limits of [`Value`].

mod compare;
mod date;
mod error;
mod graph;
mod int;
mod key;
mod manifest;
mod msgpack;
mod object;
mod object_type;
mod objects;
pub mod stream;
mod swhid;
mod value;

pub use bytestring::ByteString;
pub use date::DateTime;
pub use error::DecodeError;
pub use graph::Reference;
pub use int::Int;
pub use key::Key;
pub use msgpack::MAX_DEPTH;
pub use object::Object;
pub use object_type::ObjectType;
pub use objects::*;
pub use swhid::{Swhid, SwhidKind};
pub use value::{Metadata, Value};

/// A computed id.
pub type Sha1 = [u8; 20];
