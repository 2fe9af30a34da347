//! The files of the contents that a removal is about.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use replay_common::{Error, ErrorKind};
use replay_contents::{Condition, Store, Stores};
use replay_storage::objstorage::FileId;

use super::setup::Setup;
use crate::takedowns::save_file::LARGEST_FILE;

/// What the object storages have of one file.
#[derive(Default)]
pub(super) struct Found {
    /// With [`Keep::Bytes`], if one that may delete it has it right.
    pub bytes: Option<Bytes>,
    /// Those that have it and may delete it.
    pub deletable: Vec<Arc<Store>>,
    /// Whether one that may not delete has it.
    pub stays: bool,
    /// Why it cannot be saved.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    Nothing,
    Bytes,
}

/// Checks every copy, and holds at most one in memory.
pub(super) async fn find(setup: &Setup, stores: &Stores, id: &FileId, keep: Keep) -> Result<Found, Error> {
    let (mut found, mut can_be_saved) = (Found::default(), false);
    for store in &stores.0 {
        let keeps = keep == Keep::Bytes && store.allows_deleting && !can_be_saved;
        match setup.retry(&store.server, || store.fetch(id, if keeps { LARGEST_FILE } else { 0 })).await? {
            Condition::Absent => continue,
            // Another content's file has its name.
            Condition::Flawed(flaw) if flaw.is_collision() => continue,
            _ if !store.allows_deleting => {
                found.stays = true;
                continue;
            }
            Condition::Flawed(flaw) => found.problem = Some(format!("the file {id}: {flaw}")),
            Condition::Good((length, _)) if length > LARGEST_FILE as u64 => {
                found.problem = Some(format!("the file {id} has 4 GiB or more"))
            }
            Condition::Good((_, bytes)) => {
                can_be_saved = true;
                found.bytes = found.bytes.or(bytes.filter(|_| keeps));
            }
        }
        found.deletable.push(store.clone());
    }
    found.problem = found.problem.filter(|_| !can_be_saved);
    Ok(found)
}

/// Gives those that a server does not let go.
pub(super) async fn delete(setup: &Setup, files: &[(Arc<Store>, FileId)]) -> Result<BTreeSet<FileId>, Error> {
    let mut staying = BTreeSet::new();
    for (store, id) in files {
        match setup.retry(&store.server, || store.delete(id)).await {
            Err(error) if error.kind() == ErrorKind::Refused => {
                tracing::warn!("{} does not delete the file {id}: {error}", store.server);
                staying.insert(id.clone());
            }
            outcome => outcome?,
        }
    }
    Ok(staying)
}

pub(super) async fn put_back(setup: &Setup, stores: &Stores, id: &FileId, bytes: &Bytes) -> Result<(), Error> {
    for store in stores.0.iter().filter(|store| !store.is_read_only) {
        setup.retry(&store.server, || store.put(id, bytes.clone())).await?;
    }
    Ok(())
}
