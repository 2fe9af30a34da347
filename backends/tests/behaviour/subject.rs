//! An empty storage to test, which lasts as long as its value.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use replay_backends::settings::{Node, Setting};
use replay_backends::{Storage, StorageConfig};
use replay_model::Reference;
use tempfile::TempDir;

pub(crate) const SQLITE: &str = "{cls: sqlite, db: $DIR/archive.db}";

pub(crate) struct Subject {
    config: String,
    folder: Option<TempDir>,
    /// Removes its storage when its input closes.
    keeper: Option<Child>,
}

impl Subject {
    /// From a `storage` section, in which `$DIR` is an empty folder.
    pub(crate) fn new(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        Self { config: config.replace("$DIR", folder.path().to_str().unwrap()), folder: Some(folder), keeper: None }
    }

    pub(crate) fn layer(keys: &str) -> Self {
        Self::new(&format!("{{{keys}, storage: {SQLITE}}}"))
    }

    /// On a real server.
    pub(crate) fn fresh(kind: &str) -> Self {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fresh"));
        let mut keeper = command.arg(kind).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut config = String::new();
        BufReader::new(keeper.stdout.as_mut().unwrap()).read_line(&mut config).unwrap();
        let subject = Self { config, folder: None, keeper: Some(keeper) };
        assert!(!subject.config.is_empty(), "`tests/fresh {kind}` failed; `tests/run` starts the servers");
        subject
    }

    pub(crate) fn config(&self) -> StorageConfig {
        read(&self.config)
    }

    pub(crate) fn open(&self) -> Arc<dyn Storage> {
        self.config().open().unwrap()
    }

    /// The backend opened anew, and with no layer, unless it keeps nothing.
    pub(crate) fn reopen_backend(&self) -> Option<Arc<dyn Storage>> {
        let config = self.folder.as_ref().map(|folder| SQLITE.replace("$DIR", folder.path().to_str().unwrap()));
        self.config().is_durable().then(|| read(config.as_ref().unwrap_or(&self.config)).open().unwrap())
    }

    /// Those of `edges` that are not stored, as another program sees it. None if the backend keeps nothing.
    pub(crate) fn lacking<'a>(&self, edges: &'a [Reference]) -> Option<Vec<&'a Reference>> {
        if !self.config().is_durable() {
            return None;
        }
        if let Some(folder) = &self.folder {
            let file = rusqlite::Connection::open(folder.path().join("archive.db")).unwrap();
            let sql = "SELECT 1 FROM object_reference WHERE (source_type, source, target_type, target) = (?, ?, ?, ?)";
            let mut query = file.prepare(sql).unwrap();
            let is_lacking = |Reference { source, target }: &&Reference| {
                !query.exists((source.kind.name(), source.id, target.kind.name(), target.id)).unwrap()
            };
            return Some(edges.iter().filter(is_lacking).collect());
        }
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/python"));
        command.args(["-m", "harness.references", &self.config]).args(edges.iter().map(|edge| edge.target.to_string()));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let found: BTreeSet<&str> = str::from_utf8(&output.stdout).unwrap().lines().collect();
        Some(edges.iter().filter(|edge| !found.contains(&*format!("{} {}", edge.source, edge.target))).collect())
    }
}

fn read(config: &str) -> StorageConfig {
    Setting::new("storage", Node::parse(config).unwrap()).read().unwrap()
}

impl Drop for Subject {
    fn drop(&mut self) {
        if let Some(keeper) = &mut self.keeper {
            // This closes its input first.
            keeper.wait().unwrap();
        }
    }
}
