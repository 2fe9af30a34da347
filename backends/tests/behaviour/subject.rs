//! An empty storage to test, which lasts as long as its value.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use replay_backends::settings::{Node, Setting};
use replay_backends::{Storage, StorageConfig};
use tempfile::TempDir;

pub(crate) struct Subject {
    config: String,
    _folder: Option<TempDir>,
    /// Removes its storage when its input closes.
    keeper: Option<Child>,
}

impl Subject {
    /// From a `storage` section, in which `$DIR` is an empty folder.
    pub(crate) fn new(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        Self { config: config.replace("$DIR", folder.path().to_str().unwrap()), _folder: Some(folder), keeper: None }
    }

    pub(crate) fn layer(keys: &str) -> Self {
        Self::new(&format!("{{{keys}, storage: {{cls: memory}}}}"))
    }

    /// On a real server.
    pub(crate) fn fresh(kind: &str) -> Self {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fresh"));
        let mut keeper = command.arg(kind).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut config = String::new();
        BufReader::new(keeper.stdout.as_mut().unwrap()).read_line(&mut config).unwrap();
        let subject = Self { config, _folder: None, keeper: Some(keeper) };
        assert!(!subject.config.is_empty(), "`tests/fresh {kind}` failed; `tests/run` starts the servers");
        subject
    }

    pub(crate) fn open(&self) -> Arc<dyn Storage> {
        let setting = Setting::new("storage", Node::parse(&self.config).unwrap());
        setting.read::<StorageConfig>().unwrap().open().unwrap()
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        if let Some(keeper) = &mut self.keeper {
            // This closes its input first.
            keeper.wait().unwrap();
        }
    }
}
