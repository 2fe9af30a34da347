//! The 13 object types of the Software Heritage journal, their msgpack form and their ids. No I/O, no async.
//!
//! Objects share the buffer that they were decoded from instead of owning a copy of each field.

mod date;
mod error;
mod int;
mod object;
mod object_type;
mod objects;
mod swhid;
mod value;

pub use bytestring::ByteString;
pub use date::{DateTime, GitDate};
pub use error::DecodeError;
pub use int::Int;
pub use object::{Key, Object};
pub use object_type::ObjectType;
pub use objects::*;
pub use swhid::{Reference, Swhid, SwhidKind};
pub use value::{Metadata, Value};

/// A computed id.
pub type Sha1 = [u8; 20];
