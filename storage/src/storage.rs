//! The contract between the engine, the layers and the backends.

use std::sync::Arc;

use async_trait::async_trait;
use replay_common::Error;
use replay_model::{Object, Reference};

/// One object of a batch. Cloning is cheap, so a layer may pass on any part of a batch.
pub type Entry = Arc<Object>;

/// A backend, or a layer in front of one.
///
/// - A batch holds objects of one type. It may be empty, and may hold one key several times.
/// - Calls run concurrently, here and in other processes, and any call may be repeated.
/// - A call may be dropped at any point, as when its deadline passes. That must not harm later calls.
/// - No object is held back between calls, so there is no flush.
/// - Nothing waits out a failure but the outermost layer, [`crate::Retrying`].
#[async_trait]
pub trait Storage: Send + Sync {
    /// Stores the batch, with the origins, authorities and fetchers that it [implies](crate::implied_by). Start with a
    /// [`CheckedBatch`](crate::CheckedBatch).
    ///
    /// `Ok` promises that all but the refused objects are durable. After `Err`, any part may have been stored.
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error>;

    /// The indexes, ascending, of the objects that are not stored. One that could never be stored is missing.
    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error>;

    /// Like [`Self::missing`], for a caller that adds these objects and takes the others for durably stored.
    async fn to_add(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        self.missing(batch).await
    }

    /// The objects that a layer would keep from the backend. Stores none of them.
    async fn screen(&self, _batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        Ok(Vec::new())
    }

    /// Stores edges of the object graph durably. Only the layer `record_references` calls it.
    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error>;

    /// Checks the connection, the schema and the rights.
    async fn check(&self, access: Access) -> Result<(), Error>;

    /// Fails if a server that `object` may need is away. Asked before a failed write is held against the object, as
    /// in a cluster the writes that succeeded may have gone to other servers. Stores nothing.
    async fn check_servers_of(&self, _object: &Entry) -> Result<(), Error> {
        Ok(())
    }
}

/// The rights that [`Storage::check`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// To ask what is missing.
    Read,
    /// Also to add objects.
    Write,
}

/// An object that was not stored, and that trying again will not store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The object's place in the batch of the call that returns this.
    pub index: usize,
    /// Decides the kind of its failure record.
    pub reason: Reason,
    /// What went wrong, from the outermost cause to the innermost.
    pub causes: Vec<String>,
}

impl Refusal {
    /// With one cause.
    pub fn new(index: usize, reason: Reason, message: impl Into<String>) -> Self {
        Self { index, reason, causes: vec![message.into()] }
    }
}

/// Why an object was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Its origin is on the operator's block list.
    BlockedOrigin,
    /// An old RPC server holds another content with one of its hashes.
    HashCollision,
    /// A layer or the backend cannot accept it: a constraint, a range, a size.
    Unacceptable,
    /// Writing it keeps failing while other writes succeed.
    Poison,
}
