//! What `replay fill` asks of a backend. It is internal, and may change in any release.
//!
//! A fill reads the journal in **windows**. The backend stages a window's objects, then stores them in one transaction
//! together with a **bookmark**: the caller's text that says where the journal goes on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use replay_common::Error;
use replay_model::ObjectType;

use crate::storage::Storage;

/// An archive that can be filled.
#[async_trait]
pub trait FillTarget: Send + Sync {
    /// The fill that was begun there and has not ended, if any.
    async fn unfinished(&self) -> Result<Option<Unfinished>, Error>;

    /// Takes the lock that keeps other fills out, and changes nothing. `None` if another has it.
    async fn open(&self, resources: &Resources, meter: &Meter) -> Result<Option<Box<dyn Fill>>, Error>;
}

/// A fill as others see it.
pub struct Unfinished {
    /// The last text given to [`Fill::publish`].
    pub report: Option<String>,
    /// Whether a process holds the lock.
    pub is_running: bool,
}

/// One hold of the lock. After any error, drop it and open the target again.
#[async_trait]
pub trait Fill: Send + Sync {
    /// `None` until it has begun.
    fn bookmark(&self) -> Option<String>;

    /// The types that [`Self::storage`] only stages. It stores the others at once.
    fn staged_types(&self) -> &'static [ObjectType];

    /// The scratch space for a journal with so many messages of each type.
    fn space(&self, messages: &[(ObjectType, u64)]) -> Result<Space, Error>;

    /// Fails unless the archive is empty, and the user has the rights.
    async fn check(&self) -> Result<(), Error>;

    /// Drops the indexes, and keeps other writers out until [`Self::finish`].
    async fn begin(&self, bookmark: String) -> Result<(), Error>;

    /// Takes the objects of each window. What it has added is durable only after [`Self::commit_window`].
    fn storage(&self) -> Arc<dyn Storage>;

    /// Returns how many bytes of messages the window may take.
    async fn open_window(&self) -> Result<u64, Error>;

    /// Calls `pace`, which may block, before each object that it sends.
    async fn commit_window(&self, bookmark: String, pace: Pace) -> Result<(), Error>;

    /// Builds the indexes that are still missing, and analyses the tables. After that it cannot be aborted.
    async fn build_indexes(&self) -> Result<(), Error>;

    /// Leaves an ordinary archive.
    async fn finish(&self) -> Result<(), Error>;

    /// Deletes every object, and leaves an ordinary archive.
    async fn abort(&self) -> Result<(), Error>;

    /// Keeps a text for [`FillTarget::unfinished`]. Fails if the lock is lost.
    async fn publish(&self, report: String) -> Result<(), Error>;
}

/// Holds the writes to a rate limit.
pub type Pace = Box<dyn FnMut(ObjectType) + Send>;

/// What a fill may use. Sizes are in bytes.
#[derive(Clone)]
pub struct Resources {
    /// Not needed to abort.
    pub scratch: Option<PathBuf>,
    /// Without it, nearly all that is free.
    pub scratch_size: Option<u64>,
    /// For the dictionary's buffers and tables.
    pub memory: usize,
    /// The most messages in a window. Without it, windows grow with the dictionary.
    pub window: Option<u64>,
    /// How many indexes are built at once.
    pub index_jobs: usize,
}

impl Resources {
    /// The scratch folder.
    pub fn scratch(&self) -> Result<&Path, Error> {
        self.scratch.as_deref().ok_or_else(|| Error::setup("there is no scratch folder", "Give one with --scratch."))
    }
}

/// Scratch space, in bytes.
pub struct Space {
    /// An estimate.
    pub needed: u64,
    /// What is free, and what the fill holds already.
    pub available: u64,
    /// With less, the last windows would be too small for the dictionary that each reads.
    pub least_memory: u64,
}

/// What a fill is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Checking, or waiting for a server.
    #[default]
    Starting,
    /// Reading a lost dictionary back from the archive.
    Rebuilding,
    /// Staging a window.
    Reading,
    /// Telling its new rows from those that are stored.
    Deduplicating,
    /// Sending the new rows.
    Writing,
    /// Building indexes and constraints.
    Indexing,
    /// Gathering the tables' statistics.
    Analysing,
    /// Committing the group's offsets.
    Committing,
}

impl Phase {
    /// In their order.
    pub const ALL: [Self; 8] = {
        use Phase::*;
        [Starting, Rebuilding, Reading, Deduplicating, Writing, Indexing, Analysing, Committing]
    };

    /// As `status` and the metrics give it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Rebuilding => "rebuilding",
            Self::Reading => "reading",
            Self::Deduplicating => "deduplicating",
            Self::Writing => "writing",
            Self::Indexing => "indexing",
            Self::Analysing => "analysing",
            Self::Committing => "committing",
        }
    }
}

/// A phase, and how far it is.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// What it is doing.
    pub phase: Phase,
    /// The table or the index, if it works on one.
    pub subject: String,
    /// From 0 to 1. Indexing and analysing share one scale.
    pub share: f64,
}

/// The latest [`Activity`]. Clones share it.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Activity>>);

impl Meter {
    /// Replaces it.
    pub fn set(&self, phase: Phase, subject: &str, share: f64) {
        let activity = Activity { phase, subject: subject.to_owned(), share: share.clamp(0.0, 1.0) };
        if std::mem::replace(&mut *self.0.lock(), activity).phase != phase {
            tracing::debug!("the fill is now {}", phase.name());
        }
    }

    /// A copy of it.
    pub fn get(&self) -> Activity {
        self.0.lock().clone()
    }
}
