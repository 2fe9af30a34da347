//! Opens the places where a config keeps objects.

use replay_common::Outages;
use replay_contents::Stores;

use crate::config::{Config, ReplayerConfig};
use crate::takedowns::{Graph, Storages};

const REQUESTS: usize = 16;

/// No server is contacted yet, and none is waited for later.
pub(super) fn storages_of(config: &Config, replayer: &ReplayerConfig) -> anyhow::Result<Storages> {
    let mut storages = Storages::default();
    if !config.is_for_files() {
        let storage = config.storage()?;
        (storages.graph, storages.address) =
            (storage.open_reader()?.map_or(Graph::Unreadable, Graph::Readable), storage.address());
    }
    if config.has_files() {
        let section = config.file_destination()?;
        storages.files =
            Some(Stores::open(&section, "object storage", &replayer.limits(REQUESTS, &Outages::default()), None)?);
        storages.address += &section.to_string();
    }
    Ok(storages)
}
