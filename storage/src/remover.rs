//! What a backend implements for `replay takedowns remove`.

use async_trait::async_trait;
use replay_common::Error;
use replay_model::{ByteString, Swhid};

use crate::reader::Stored;

/// Deletes objects, when a person asks for it.
///
/// - A target stands for each object with its SWHID, the visits and statuses of an origin, and the extids that point at
///   it. No other edge is followed.
/// - A target of which nothing is stored is no error.
/// - As for a [`Storage`](crate::Storage), calls may be dropped or repeated, and never wait for a server.
#[async_trait]
pub trait Remover: Send + Sync {
    /// Checks the connection, the schema and the right to delete.
    async fn check_removing(&self) -> Result<(), Error>;

    /// All that [`Self::delete`] would take away, so that it can be saved first.
    async fn holdings(&self, targets: &[Target]) -> Result<Holdings, Error>;

    /// It is durable once it returns. Whenever it is cut short, each object must be whole or gone.
    async fn delete(&self, targets: &[Target]) -> Result<(), Error>;

    /// What stays of a deleted object, a sentence for each kind.
    fn leftovers(&self) -> &'static [&'static str];
}

/// An object to delete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// It may name several contents and skipped contents.
    pub swhid: Swhid,
    /// Of an origin, if it is known. It finds the visits of an origin that has lost its own row.
    pub url: Option<ByteString>,
}

/// What a backend has of some targets.
#[derive(Debug, Default)]
pub struct Holdings {
    /// The objects that go, in any order.
    pub objects: Vec<Stored>,
    /// The objects that stay, but lose a field that names a target. [`Reader::replace`](crate::Reader::replace) puts it back.
    pub changed: Vec<Stored>,
}
