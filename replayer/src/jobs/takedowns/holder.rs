//! Opens the places where a config keeps objects.

use replay_common::Outages;
use replay_contents::Stores;

use crate::config::{Config, ReplayerConfig};
use crate::takedowns::{Graph, Holder};

const REQUESTS: usize = 16;

/// No server is contacted yet, and none is waited for later.
pub(super) fn holder_of(config: &Config, replayer: &ReplayerConfig) -> anyhow::Result<Holder> {
    let mut holder = Holder::default();
    if !config.is_for_files() {
        let storage = config.storage()?;
        (holder.graph, holder.address) =
            (storage.open_reader()?.map_or(Graph::Unreadable, Graph::Readable), storage.address());
    }
    if config.has_files() {
        let section = config.file_destination()?;
        holder.files =
            Some(Stores::open(&section, "object storage", &replayer.limits(REQUESTS, &Outages::default()), None)?);
        holder.address += &section.to_string();
    }
    Ok(holder)
}
