//! What the engine knows of takedowns: which object a tombstone [names](Withdrawn), and which [owns](owner) a message.
//!
//! The register that keeps the decisions is elsewhere, behind [`Takedowns`] and [`Removals`].

mod notifications;

use async_trait::async_trait;
pub use notifications::{Notification, NotificationTopic};
use replay_common::Error;
use replay_storage::{Entry, Reason, Refusal};

use crate::batches::Batch;
use crate::journal::Message;
pub use crate::journal::owner::{owner, owner_of_message};
pub use crate::journal::withdrawn::Withdrawn;

/// Told apart by its text, as [`Reason`] is public and can gain no variant.
const REMOVED: &str = "a takedown has removed it from this mirror";

#[async_trait]
pub trait Takedowns: Send + Sync {
    /// Sees each batch as it starts, in the journal's order. Never blocks.
    fn foresee(&self, batch: &Batch);

    /// Notes the batch's tombstones durably, and those of its `objects` that the register knows. It waits out outages.
    async fn note(&self, batch: &Batch, objects: &[(&Message, &Entry)]) -> Result<(), Error>;

    /// Whether a person has removed the object of each message, even if it makes none. It waits too.
    async fn holds_back(&self, messages: &[&Message]) -> Result<Vec<bool>, Error>;
}

#[async_trait]
pub trait Removals: Send + Sync {
    /// Whether a person has removed each object. It does not wait.
    async fn removed(&self, objects: &[Entry]) -> Result<Vec<bool>, Error>;
}

/// For an object that is held back, as a person has removed it.
pub fn held_back(index: usize) -> Refusal {
    Refusal::new(index, Reason::Unacceptable, REMOVED)
}

pub fn is_held_back(refusal: &Refusal) -> bool {
    refusal.causes == [REMOVED]
}
