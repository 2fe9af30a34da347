//! The config file. Each command reads only the sections that it needs, and those of other tools are ignored.

mod expand;
mod journal;
mod overrides;
mod replayer;
mod source;

use replay_backends::StorageConfig;
use replay_backends::settings::{ConfigError, FromSetting, Node, Section, Setting};
use replay_model::ObjectType;

pub(crate) use journal::{JournalConfig, JournalSource, KafkaConfig, OnEof, StartAt};
pub(crate) use replayer::{Affixes, ReplayerConfig};
pub(crate) use source::Source;

/// A parsed file, with the command line's overrides applied.
pub(crate) struct Config {
    root: Node,
}

impl Config {
    pub(crate) fn storage(&self) -> Result<StorageConfig, ConfigError> {
        let mut storage: StorageConfig = self.section("storage")?;
        storage.read_own_settings(&mut self.top_level("replayer")?.section("replayer")?)?;
        Ok(storage)
    }

    /// `types`, unless empty, replace the file's.
    pub(crate) fn journal(&self, types: &[ObjectType]) -> Result<JournalConfig, ConfigError> {
        let mut journal: JournalConfig = self.section("journal_client")?;
        if !types.is_empty() {
            journal.object_types = types.to_vec();
        }
        journal.object_types.sort_unstable();
        journal.object_types.dedup();
        Ok(journal)
    }

    pub(crate) fn replayer(&self) -> Result<ReplayerConfig, ConfigError> {
        ReplayerConfig::read(self.top_level("replayer")?.section("replayer")?)
    }

    pub(crate) fn has(&self, section: &str) -> bool {
        self.root.get(section).is_some_and(|node| *node != Node::Null)
    }

    /// A section that the command cannot do without.
    pub(crate) fn section<T: FromSetting>(&self, name: &'static str) -> Result<T, ConfigError> {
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
        Self { root: Node::parse(yaml).unwrap() }
    }
}
