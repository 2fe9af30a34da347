//! What an object storage implements: the place of the files' bytes, which `replay contents` reads and writes.
//!
//! It only moves bytes. Compressing, checking hashes, waiting and trying again are all done above it.

mod file_id;
mod layout;
mod section;

use std::sync::Arc;

use async_trait::async_trait;
pub use bytes::Bytes;
pub use file_id::{FileId, Hash};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
pub use layout::{Compression, Layout};
use replay_common::Error;
use replay_common::settings::{ConfigError, Section};
pub(crate) use section::Class;
#[doc(hidden)]
pub use section::{Member, ObjStorages};

use crate::storage::Access;

/// The bytes of one file, as they come. A reader may drop it at any point.
pub type Chunks = BoxStream<'static, Result<Bytes, Error>>;

/// What is to be written, compressed as the object storage asks.
pub enum Payload {
    /// A small file, which is already checked.
    Whole(Bytes),
    /// A large one, of this length before compression. If it is wrong, an error comes in place of its last chunk.
    Stream(u64, Chunks),
}

impl Payload {
    /// For an object storage that treats both alike.
    pub fn into_chunks(self) -> Chunks {
        match self {
            Self::Whole(bytes) => stream::iter([Ok(bytes)]).boxed(),
            Self::Stream(_, chunks) => chunks,
        }
    }
}

/// Calls run concurrently, here and in other processes. They may be dropped or repeated, and never wait for a server.
///
/// | A failure of the kind | Means |
/// |---|---|
/// | `Outage` | The server is away, full or asks for fewer requests. Fewer are sent, for as long as it takes |
/// | `Suspect` | The server or this file may be at fault. It is recorded only if it keeps failing while others succeed |
/// | `Refused` | This file is corrupt there, or cannot be written or deleted. It is recorded |
/// | `Setup` | The operator must act |
#[async_trait]
pub trait ObjStorage: Send + Sync {
    /// Of the bytes that [`Self::read`] gives and [`Self::write`] takes.
    fn compression(&self) -> Compression;

    /// Checks the connection and the rights, and leaves no file behind.
    async fn check(&self, access: Access) -> Result<(), Error>;

    /// Whether the file is durably there. In doubt it fails.
    async fn contains(&self, id: &FileId) -> Result<bool, Error>;

    /// `None` only if the object storage has answered that it lacks the file.
    async fn read(&self, id: &FileId) -> Result<Option<Chunks>, Error>;

    /// The file is durable once this returns. If the payload fails or the call is cut short, no part of it may be
    /// found under its name. A file that is there already is a success, and should stay unless the call `replaces` it.
    async fn write(&self, id: &FileId, payload: Payload, replaces: bool) -> Result<(), Error>;

    /// An absent file is no error.
    async fn delete(&self, id: &FileId) -> Result<(), Error>;
}

/// Reads the keys of an object storage, and opens it.
pub trait ObjStorageFactory: Send + Sync + 'static {
    /// Takes its own keys, which usually start with a [`Layout`]. Any key that is left gets a warning.
    fn read(keys: &mut Section) -> Result<Self, ConfigError>
    where
        Self: Sized;

    /// Where it is, in a few words. Leave secrets out.
    fn describe(&self) -> String;

    /// Must not wait for a server.
    fn open(&self) -> Result<Arc<dyn ObjStorage>, Error>;

    /// Whether it can never be written to.
    fn is_read_only(&self) -> bool {
        false
    }

    /// Whether its server decides if files may be deleted. Else the config's `allow_delete` does.
    fn server_allows_deleting(&self) -> bool {
        false
    }
}
