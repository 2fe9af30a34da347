//! What `contents verify` does with a batch.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use replay_common::{Error, ErrorKind, Tally};
use replay_contents::{Condition, Copier, File, Flaw, Operation, Outcome, Permit, Setback, Store, Stores, Targets};
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::journal::Message;
use replay_engine::journal::kafka::JournalScan;
use replay_engine::takedowns::Takedowns;
use replay_storage::objstorage::FileId;
use tokio::time::Instant;

use super::{Counts, Listed, Listing, Options};
use crate::config::ReplayerConfig;
use crate::jobs::contents::tries::{Done, until_verdict};
use crate::jobs::contents::wanted::Wanted;
use crate::takedowns::FileGuard;

const FILES_AT_ONCE: usize = 128;
/// A file may be in the journal several times. Up to this many are remembered, to be reported once.
const MOST_REMEMBERED: usize = 200_000;

pub(super) struct Checker {
    pub options: Options,
    pub replayer: ReplayerConfig,
    pub destination: Stores,
    /// With `--repair`.
    pub copier: Option<Copier>,
    pub guard: Option<FileGuard>,
    pub scan: Option<Arc<JournalScan>>,
    pub tally: Arc<Tally>,
    pub list: Listing,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub counts: Counts,
    listed: HashSet<FileId>,
}

/// What is wrong with a file, and where.
#[derive(Default)]
struct Finding {
    stores: Vec<Arc<Store>>,
    /// `None` if it is only absent.
    problem: Option<String>,
    /// Why what is there must not be replaced.
    reason_to_keep: Option<&'static str>,
}

fn reason_to_keep(flaw: &Flaw) -> Option<&'static str> {
    match flaw {
        Flaw::Archived(_) => Some("it is in an archive tier, and may be sound; restore it to have it checked"),
        _ if flaw.is_collision() => Some("another file has its name; this object storage needs another `primary_hash`"),
        _ => None,
    }
}

impl Checker {
    async fn check(&self, message: &Message, is_removed: bool) -> anyhow::Result<()> {
        let count = |of: fn(&mut Counts) -> &mut u64| *of(&mut self.state.lock().counts) += 1;
        let is_withdrawn = self.scan.as_ref().is_some_and(|scan| scan.is_withdrawn(message));
        let passed_over: fn(&mut Counts) -> &mut u64 = match message.value.as_ref().map(Wanted::by) {
            _ if is_removed => |it| &mut it.removed,
            _ if is_withdrawn => |it| &mut it.withdrawn,
            Some(Ok(Wanted::File(file))) if !self.options.selection.excludes(&file)? => {
                count(|it| &mut it.checked);
                return self.report_and_repair(message, &file, self.inspect(&file).await?).await;
            }
            Some(Err(_)) => |it| &mut it.refused,
            _ => |it| &mut it.skipped,
        };
        count(passed_over);
        Ok(())
    }

    /// A read-only member stands in for the others if it has the file, and is not expected to.
    async fn inspect(&self, file: &File) -> Result<Finding, Error> {
        let (mut finding, is_writable) = (Finding::default(), self.destination.0.iter().any(|it| !it.is_read_only));
        for store in &self.destination.0 {
            match self.condition(store, file).await? {
                Condition::Good(()) if store.is_read_only && finding.problem.is_none() => return Ok(Finding::default()),
                Condition::Good(()) => continue,
                _ if store.is_read_only && is_writable => continue,
                Condition::Absent => {}
                Condition::Flawed(flaw) => {
                    finding.reason_to_keep = finding.reason_to_keep.or(reason_to_keep(&flaw));
                    finding.problem = Some(flaw.to_string());
                }
            }
            finding.stores.push(store.clone());
        }
        Ok(finding)
    }

    /// A file that cannot be read, though it is tried for a long time and its server answers, is corrupt.
    async fn condition(&self, store: &Store, File { id, length }: &File) -> Result<Condition<()>, Error> {
        let found = Mutex::new(Condition::Absent);
        let attempt = || async {
            let answer = match self.options.deep {
                true => store.examine(id, Some(*length)).await.map(|condition| condition.map(drop)),
                false => store
                    .contains(id)
                    .await
                    .map(|is_there| if is_there { Condition::Good(()) } else { Condition::Absent }),
            };
            match answer {
                Ok(condition) => *found.lock() = condition,
                Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
                Err(error) => return Ok(Outcome::Failed(Setback { operation: Operation::Read, error, successes: 0 })),
            }
            Ok(Outcome::Present)
        };
        while let Err(problem) = until_verdict(self.replayer.deadlines.poison_after, attempt).await? {
            if store.contains(&FileId::nobodys()).await.is_ok() {
                return Ok(Condition::Flawed(Flaw::Corrupt(problem.cause)));
            }
        }
        Ok(found.into_inner())
    }

    async fn report_and_repair(&self, message: &Message, file: &File, finding: Finding) -> anyhow::Result<()> {
        if finding.stores.is_empty() || !self.is_first_time(&file.id) {
            return Ok(());
        }
        let targets = Targets::These { stores: finding.stores, replaces: finding.problem.is_some() };
        let permit = self.guard.as_ref().map(|it| it as &dyn Permit);
        let cause = match &self.copier {
            None => None,
            Some(_) if finding.reason_to_keep.is_some() => finding.reason_to_keep.map(str::to_owned),
            Some(copier) => {
                match until_verdict(self.replayer.deadlines.poison_after, || copier.copy(file, &targets, permit))
                    .await?
                {
                    Ok(Done::HeldBack) => Some("a takedown has removed it".into()),
                    Ok(_) => None,
                    Err(problem) => Some(problem.to_string()),
                }
            }
        };
        let (repaired, hashes) = (self.copier.is_some() && cause.is_none(), file.id.to_string());
        let counts = &mut self.state.lock().counts;
        *if finding.problem.is_some() { &mut counts.corrupt } else { &mut counts.missing } += 1;
        counts.repaired += u64::from(repaired);
        let id = file.id.swhid().map_or_else(|| hashes.clone(), |swhid| swhid.to_string());
        let listed =
            (self.list)(&Listed { id, hashes, place: message.place(), problem: finding.problem, repaired, cause });
        // A repair goes on if its list cannot be printed. Any other run fails, or the files would seem complete.
        anyhow::ensure!(
            listed.is_ok() || self.copier.is_some(),
            "files are missing or corrupt, and their list can be written no further"
        );
        Ok(())
    }

    fn is_first_time(&self, id: &FileId) -> bool {
        let listed = &mut self.state.lock().listed;
        if listed.len() < MOST_REMEMBERED { listed.insert(id.clone()) } else { !listed.contains(id) }
    }
}

#[async_trait]
impl Handler for Checker {
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let started = Instant::now();
        let removed = match &self.guard {
            Some(guard) => guard.gate.holds_back(&Vec::from_iter(&batch.messages)).await?,
            None => vec![false; batch.messages.len()],
        };
        let checks = Vec::from_iter(
            batch.messages.iter().zip(removed).map(|(message, is_removed)| self.check(message, is_removed)),
        );
        stream::iter(checks).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        self.tally.row(batch.object_type.name()).wrote(batch.messages.len(), 0, started.elapsed());
        Ok(())
    }
}
