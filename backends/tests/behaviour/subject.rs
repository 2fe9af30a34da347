//! An empty storage to test, which lasts as long as its value.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use replay_model::Reference;
use replay_storage::behaviour::Suite;
use replay_storage::settings::{Node, Setting};
use replay_storage::{Pipeline, Storage};
use tempfile::TempDir;

pub(crate) const SQLITE: &str = "{cls: sqlite, db: $DIR/archive.db}";

pub(crate) struct Subject {
    pub(crate) config: String,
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

    pub(crate) async fn run_suite(&self) {
        let mut suite = Suite::new(self.open());
        if read(&self.config).is_durable() {
            suite = suite.reopening(|| self.reopen_backend()).reading_edges(|edges| self.stored(edges));
        }
        if let Some(reader) = read(&self.config).open_reader().unwrap() {
            suite = suite.reading_back(reader);
        }
        suite.run().await;
    }

    pub(crate) fn open(&self) -> Arc<dyn Storage> {
        read(&self.config).open().unwrap()
    }

    fn reopen_backend(&self) -> Arc<dyn Storage> {
        let config = self.folder.as_ref().map(|folder| SQLITE.replace("$DIR", folder.path().to_str().unwrap()));
        read(config.as_ref().unwrap_or(&self.config)).open().unwrap()
    }

    /// Those of `edges` that another program finds.
    fn stored(&self, edges: &[Reference]) -> Vec<Reference> {
        if let Some(folder) = &self.folder {
            let file = rusqlite::Connection::open(folder.path().join("archive.db")).unwrap();
            let sql = "SELECT 1 FROM object_reference WHERE (source_type, source, target_type, target) = (?, ?, ?, ?)";
            let mut query = file.prepare(sql).unwrap();
            let is_stored = |Reference { source, target }: &&Reference| {
                query.exists((source.kind.name(), source.id, target.kind.name(), target.id)).unwrap()
            };
            return edges.iter().filter(is_stored).copied().collect();
        }
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/python"));
        command.args(["-m", "harness.references", &self.config]).args(edges.iter().map(|edge| edge.target.to_string()));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let found: BTreeSet<&str> = str::from_utf8(&output.stdout).unwrap().lines().collect();
        edges.iter().filter(|edge| found.contains(&*format!("{} {}", edge.source, edge.target))).copied().collect()
    }
}

pub(crate) fn read(config: &str) -> Pipeline {
    Pipeline::read(Setting::new("storage", Node::parse(config).unwrap()), &replay_backends::registry()).unwrap()
}

impl Drop for Subject {
    fn drop(&mut self) {
        if let Some(keeper) = &mut self.keeper {
            // This closes its input first.
            keeper.wait().unwrap();
        }
    }
}
