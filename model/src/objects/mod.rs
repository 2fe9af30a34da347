//! The records of the 13 types, each with its decoding, its encoding and its id.
//!
//! Hashes and ids have no fixed length: a backend refuses what it cannot hold.

/// An enum that the journal holds as a str.
macro_rules! named_enum {
    ($name:ident { $($variant:ident = $text:literal),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant),* }

        impl $name {
            /// As the journal spells it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }

            /// The reverse of [`Self::name`].
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                }
            }

            fn decode(field: &Field<'_>) -> Result<Self> {
                let name = field.str()?;
                Self::from_name(name).ok_or_else(|| super::none_of(field, name, &[$($text),*]))
            }
        }

        impl Encode for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                self.name().encode(out);
            }
        }
    };
}

mod content;
mod directory;
mod entries;
mod extid;
mod git_date;
mod metadata_source;
mod origin;
mod person;
mod raw_extrinsic_metadata;
mod release;
mod revision;
mod snapshot;
mod visit;
mod zone;

use bytes::Bytes;
pub use content::{Content, ContentStatus, SkippedContent};
pub use directory::Directory;
pub use entries::{DirectoryEntry, Entries, EntryType};
pub use extid::ExtId;
pub use git_date::GitDate;
pub use metadata_source::{AuthorityType, MetadataAuthority, MetadataFetcher};
pub use origin::Origin;
pub use person::Person;
pub use raw_extrinsic_metadata::RawExtrinsicMetadata;
pub use release::{Release, ReleaseTargetType};
pub use revision::{Revision, RevisionType};
pub use snapshot::{Branch, BranchTargetType, Snapshot};
pub use visit::{OriginVisit, OriginVisitStatus, VisitState};

use crate::DecodeError;
use crate::error::{Result, quoted};
use crate::msgpack::{Field, Token};

/// Empty if the message states none: [`crate::Object::decode`] then computes it.
fn stated_id(field: &Field<'_>) -> Result<Bytes> {
    field.or(Bytes::new(), Field::bytes)
}

fn decode_raw_manifest(field: &Field<'_>) -> Result<Option<Bytes>> {
    field.optional(|field| match field.required()? {
        Token::Bin(_) => field.bytes(),
        token => Err(field.malformed(format_args!("expected a bin, found {}", token.kind()))),
    })
}

fn none_of(field: &Field<'_>, name: &str, known: &[&str]) -> DecodeError {
    field.broken(format_args!("{} is none of: {}", quoted(name), known.join(", ")))
}
