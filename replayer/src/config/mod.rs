//! The config file. Each command reads only the sections that it needs, and those of other tools are ignored.

mod expand;
mod overrides;
mod replayer;
mod source;

use std::sync::Arc;

use replay_common::settings::{ConfigError, FromSetting, Node, Section, Setting};
use replay_engine::journal::{JournalConfig, JournalSource};
use replay_mirror::MirrorConfig;
use replay_model::ObjectType;
use replay_storage::fill::FillTarget;
use replay_storage::objstorage::ObjStorages;
use replay_storage::{Pipeline, Registry};
pub(crate) use replayer::ReplayerConfig;
pub(crate) use source::Source;

/// A parsed file, with the command line's overrides applied.
pub(crate) struct Config {
    root: Node,
    registry: Arc<Registry>,
}

impl Config {
    pub(crate) fn storage(&self) -> Result<Pipeline, ConfigError> {
        let mut storage = Pipeline::read(self.section("storage")?, &self.registry)?;
        storage.read_replayer_keys(&mut self.top_level("replayer")?.section("replayer")?)?;
        Ok(storage)
    }

    /// `objstorage`, where files are read.
    pub(crate) fn file_source(&self) -> Result<ObjStorages, ConfigError> {
        self.registry.read_objstorages(self.section("objstorage")?)
    }

    /// `objstorage_dst`, where the mirror keeps them.
    pub(crate) fn file_destination(&self) -> Result<ObjStorages, ConfigError> {
        self.registry.read_objstorages(self.section("objstorage_dst")?)
    }

    pub(crate) fn has_files(&self) -> bool {
        self.has("objstorage_dst")
    }

    /// Whether it is a config of `replay contents`, and not of the graph.
    pub(crate) fn is_for_files(&self) -> bool {
        self.has_files() && !self.has("storage")
    }

    /// `None` also if `storage` is absent or wrong.
    pub(crate) fn fill_target(&self) -> Option<Arc<dyn FillTarget>> {
        self.storage().ok()?.fill_target()
    }

    /// `types`, unless empty, replace the file's.
    pub(crate) fn journal(&self, types: &[ObjectType]) -> Result<JournalConfig, ConfigError> {
        let mut journal = JournalConfig::read(self.section("journal_client")?, &self.registry)?;
        if let JournalSource::Storage(source) = &mut journal.source {
            source.storage.read_replayer_keys(&mut self.top_level("replayer")?.section("replayer")?)?;
        }
        if !types.is_empty() {
            journal.object_types = types.to_vec();
        }
        if self.is_for_files() {
            journal.object_types = vec![ObjectType::Content];
        }
        journal.object_types.sort_unstable();
        journal.object_types.dedup();
        Ok(journal)
    }

    pub(crate) fn replayer(&self) -> Result<ReplayerConfig, ConfigError> {
        let mut keys = self.top_level("replayer")?.section("replayer")?;
        // Read with the file, and with the storage.
        keys.ignore(&["expand"]);
        keys.ignore(&self.registry.replayer_keys());
        ReplayerConfig::read(keys)
    }

    pub(crate) fn mirror(&self) -> Result<MirrorConfig, ConfigError> {
        self.section("mirror")
    }

    pub(crate) fn has(&self, section: &str) -> bool {
        self.root.get(section).is_some_and(|node| *node != Node::Null)
    }

    /// A section that the command cannot do without.
    fn section<T: FromSetting>(&self, name: &'static str) -> Result<T, ConfigError> {
        self.top_level(name)?.required(name)
    }

    /// The top level, with variables expanded in the section `name`.
    fn top_level(&self, name: &str) -> Result<Section, ConfigError> {
        let expands = match self.root.get("replayer").and_then(|replayer| replayer.get("expand")) {
            None | Some(Node::Null) => false,
            Some(node) => Setting::new("replayer.expand", node.clone()).read()?,
        };
        let mut root = self.root.clone();
        if expands && let Node::Map(sections) = &mut root {
            for (_, section) in sections.iter_mut().filter(|(key, _)| key == name) {
                expand::tree(section, name, &expand::from_outside)?;
            }
        }
        Setting::new("", root).read()
    }
}

#[cfg(test)]
impl Config {
    pub(crate) fn of(yaml: &str) -> Self {
        Self { root: Node::parse(yaml).unwrap(), registry: Arc::new(replay_backends::registry()) }
    }
}
