//! What every job is told.

use std::path::PathBuf;

use replay_engine::handler::{Decoder, KnownMismatches};
use replay_engine::journal::{JournalConfig, JournalSource};
use replay_model::ObjectType;

use crate::config::{ReplayerConfig, Source};

#[derive(Clone)]
pub(crate) struct JobContext {
    pub source: Source,
    /// From `-t`. Unless empty, they replace the config's.
    pub types: Vec<ObjectType>,
    /// From `-X`.
    pub known_mismatched_hashes: Option<PathBuf>,
}

impl JobContext {
    pub(super) fn decoder(&self, journal: &JournalConfig, replayer: &ReplayerConfig) -> anyhow::Result<Decoder> {
        let check_ids = replayer.validate.unwrap_or(journal.privileged);
        let list = self.known_mismatched_hashes.as_deref().filter(|_| check_ids);
        let known_mismatches = list.map(KnownMismatches::load).transpose()?.unwrap_or_default();
        // A storage may hold anonymised objects whoever reads it, and a copy must have them too.
        let privileged = journal.privileged && !matches!(journal.source, JournalSource::Storage(_));
        Ok(Decoder { check_ids, privileged, known_mismatches })
    }
}
