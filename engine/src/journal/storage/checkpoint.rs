//! The file that says how far a copy is.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use replay_common::{AtomicFile, Error, ErrorKind};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::part::Part;
use crate::journal::Lease;

const VERSION: u32 = 1;
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Saved {
    version: u32,
    reads: String,
    writes: String,
    parts: Vec<Part>,
}

pub struct Checkpoint {
    path: PathBuf,
    saved: Saved,
    /// Beside the file, which is replaced at each save.
    _lock: File,
}

impl Checkpoint {
    /// Refuses one that another process uses, or that is of another copy. Blocks.
    pub fn open(path: &Path, reads: &str, writes: &str) -> Result<Self, Error> {
        let lock = File::options().append(true).create(true).open(path.with_added_extension("lock"));
        let lock = lock.map_err(|error| unusable(path, &error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => unusable(path, &error),
            TryLockError::WouldBlock => Error::setup(
                format!("another process uses the checkpoint {}", path.display()),
                "Give each process a `share` and a `checkpoint` of its own.",
            ),
        })?;
        let new = Saved { version: VERSION, reads: reads.to_owned(), writes: writes.to_owned(), parts: Vec::new() };
        let saved = match std::fs::read_to_string(path) {
            Ok(text) => {
                parse(&text, new).map_err(|error| error.context(format!("the checkpoint {}", path.display())))?
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => new,
            Err(error) => return Err(unusable(path, &error)),
        };
        Ok(Self { path: path.to_owned(), saved, _lock: lock })
    }

    /// `None` if the file is new.
    pub fn parts(&self) -> Option<Vec<Part>> {
        let (parts, path) = (Some(self.saved.parts.clone()).filter(|parts| !parts.is_empty())?, self.path.display());
        if parts.iter().all(|part| part.is_done) {
            tracing::warn!("the checkpoint {path} says that all was read: delete it to read all again");
        } else {
            tracing::info!("going on from the checkpoint {path}");
        }
        Some(parts)
    }

    /// Keeps what `run` commits for these leases.
    pub async fn during<T>(
        mut self,
        leases: &[Arc<Lease>],
        run: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        self.save(leases).await?;
        let has_ended = CancellationToken::new();
        let run = async {
            let _ending = has_ended.drop_guard_ref();
            run.await
        };
        // A save is never cut short, or it could replace a later one.
        let keep_saving = async {
            while has_ended.run_until_cancelled(tokio::time::sleep(INTERVAL)).await.is_some() {
                self.save(leases).await.unwrap_or_else(|error| tracing::warn!("{error}"));
            }
            self.save(leases).await
        };
        let (outcome, saved) = tokio::join!(run, keep_saving);
        outcome.and_then(|value| Ok(saved.map(|()| value)?))
    }

    async fn save(&mut self, leases: &[Arc<Lease>]) -> Result<(), Error> {
        let parts = Vec::from_iter(leases.iter().filter_map(|lease| Some(lease.part()?.committed())));
        if parts == self.saved.parts {
            return Ok(());
        }
        let (path, saved) = (self.path.clone(), Saved { parts, ..self.saved.clone() });
        let write = move || {
            let file = AtomicFile::create(&path, "checkpoint")?;
            file.file().write_all((serde_json::to_string_pretty(&saved)? + "\n").as_bytes())?;
            file.commit().and(Ok(saved))
        };
        let written = tokio::task::spawn_blocking(write).await.unwrap_or_else(|error| Err(error.into()));
        self.saved = written.map_err(|error| unusable(&self.path, &error))?;
        Ok(())
    }
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    let problem = format!("cannot use the checkpoint {}: {error}", path.display());
    Error::setup(problem, "Set `journal_client.checkpoint` to a file in a folder that this user may write to.")
}

/// It must be of the same copy as `new`.
fn parse(text: &str, new: Saved) -> Result<Saved, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let text = text.trim_start_matches('\u{feff}');
    let unreadable = |error: serde_json::Error| {
        Error::from_source(ErrorKind::Setup, &error).with_remedy("Name another file to read all again, which is safe.")
    };
    match serde_json::from_str::<Versioned>(text).map_err(unreadable)?.version {
        VERSION => {}
        other => return Err(Error::setup(format!("it has version {other}"), "Go on with the release that wrote it.")),
    }
    let saved: Saved = serde_json::from_str(text).map_err(unreadable)?;
    for (key, then, now) in [("reads", &saved.reads, &new.reads), ("writes", &saved.writes, &new.writes)] {
        if then != now {
            let remedy =
                format!("Name another file. If only an address has changed, set `{key}` in this one to the new text.");
            return Err(Error::setup(format!("its copy {key} `{then}`, and this one `{now}`"), remedy));
        }
    }
    match saved.parts.iter().all(|part| part.range().first <= part.range().last && part.offset >= 0) {
        true => Ok(saved),
        false => {
            Err(Error::setup("it has a part that cannot be", "Name another file to read all again, which is safe."))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_can_be_read_by_its_own_copy_alone() {
        let part = r#"{"type":"origin","first":0,"last":9,"after":"7","is_done":false,"offset":5,"expected":9}"#;
        let text = format!("\u{feff}{{\"version\":1,\r\n\"reads\":\"a\",\"writes\":\"b\",\"parts\":[{part}]}}");
        let new = |writes: &str| Saved { version: VERSION, reads: "a".into(), writes: writes.into(), parts: vec![] };
        assert_eq!(parse(&text, new("b")).unwrap().parts[0].after.as_deref(), Some("7"));
        assert!(parse(&text, new("c")).unwrap_err().to_string().contains("writes `b`, and this one `c`"));
        assert!(parse(&text.replace(":1,", ":2,"), new("b")).unwrap_err().to_string().contains("version 2"));
    }
}
