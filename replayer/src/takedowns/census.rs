//! Counts the subjects that need a person: withdrawn or removed, and still in the storage.
//!
//! A register may know a million objects that a storage never had, so the answers are kept in Redis, for each storage
//! apart. They follow the register's changes. What changes unannounced, as by another program's deletion or a restored
//! backup, is found by asking again: for a sample of those counted, and slowly for all.

use std::sync::Arc;
use std::time::Duration;

use replay_common::Error;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::history::History;
use super::inspection::{Finding, Storages};
use super::register::{PREFIX, Position, Register};
use super::subject::Subject;
use super::writes;

const ITEMS_AT_ONCE: usize = 8;
const SAMPLE: usize = 500;

#[derive(Clone, Default, Serialize)]
pub(crate) struct Counts {
    /// Withdrawn objects that are stored, and that nobody has decided on.
    pub undecided: u64,
    pub removed_but_stored: u64,
    /// If false, the storage is yet to be asked about the last changes.
    pub complete: bool,
    /// Why the storage could not be asked, at the last try.
    pub error: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    changes: Position,
    /// The subject that the slow round through all has reached.
    swept: Option<String>,
}

pub(crate) struct Census {
    pub register: Arc<Register>,
    storages: Storages,
    /// Tells this storage's answers from another's.
    pub name: String,
}

impl Census {
    /// `storages` must not wait out outages.
    pub(crate) fn new(register: Arc<Register>, storages: Storages) -> Self {
        Self { register, name: format!("census:{:08x}", crc32fast::hash(storages.address.as_bytes())), storages }
    }

    fn key(&self, part: &str) -> String {
        format!("{PREFIX}:{}:{part}", self.name)
    }

    async fn progress(&self) -> Result<Progress, Error> {
        let (text,): (Option<String>,) = self.register.ask(redis::pipe().get(self.key("progress"))).await?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }

    pub(crate) async fn counts(&self) -> Result<Counts, Error> {
        let unread = self.register.changes(redis::pipe(), &self.progress().await?.changes, 1, None).await?;
        let complete = unread.is_some_and(|unread| unread.left == 0 && unread.subjects().next().is_none());
        let mut commands = redis::pipe();
        commands.scard(self.key("undecided")).scard(self.key("removed")).get(self.key("error"));
        let (undecided, removed_but_stored, error) = self.register.ask(&commands).await?;
        Ok(Counts { undecided, removed_but_stored, complete, error })
    }

    /// Follows the changes for about `budget`, and gives up after `deadline`. A failure shows in the counts.
    pub(crate) async fn update(&self, budget: Duration, deadline: Duration) -> Result<(), Error> {
        let mut commands = redis::pipe();
        match tokio::time::timeout(deadline, self.advance(Instant::now() + budget)).await {
            Ok(Ok(())) => commands.del(self.key("error")),
            Ok(Err(error)) => commands.set(self.key("error"), error.to_string()),
            Err(_) => commands.set(self.key("error"), format!("the storage did not answer in {deadline:?}")),
        };
        self.register.ask(&commands).await
    }

    async fn advance(&self, until: Instant) -> Result<(), Error> {
        let mut progress = self.progress().await?;
        loop {
            let Some(changes) = self.register.changes(redis::pipe(), &progress.changes, ITEMS_AT_ONCE, None).await?
            else {
                progress.changes = Position::default();
                continue;
            };
            self.recount(changes.subjects()).await?;
            progress.changes = changes.position;
            self.save(&progress).await?;
            if changes.left == 0 {
                break;
            }
            if Instant::now() >= until {
                return Ok(());
            }
        }
        let mut commands = redis::pipe();
        commands
            .srandmember_multiple(self.key("undecided"), SAMPLE as isize)
            .srandmember_multiple(self.key("removed"), SAMPLE as isize);
        let counted: Vec<Vec<String>> = self.register.ask(&commands).await?;
        self.recount(counted.iter().flatten().filter_map(|name| Subject::parse(name))).await?;

        let mut after = progress.swept.as_deref().and_then(Subject::parse);
        let page = self.register.page(&mut after).await?;
        progress.swept = page.as_ref().and(after).map(|subject| subject.to_string());
        self.keep(page.unwrap_or_default()).await?;
        self.save(&progress).await?;
        writes::tidy(&self.register).await
    }

    async fn save(&self, progress: &Progress) -> Result<(), Error> {
        self.register
            .ask(redis::pipe().set(self.key("progress"), serde_json::to_string(progress).unwrap_or_default()))
            .await
    }

    async fn recount(&self, subjects: impl Iterator<Item = Subject>) -> Result<(), Error> {
        self.keep(self.register.histories(&Vec::from_iter(subjects)).await?).await
    }

    async fn keep(&self, histories: Vec<History>) -> Result<(), Error> {
        let findings = self.storages.inspect(&self.register, histories, false).await?;
        let mut commands = redis::pipe();
        for (key, is_counted) in
            [("undecided", Finding::awaits_decision as fn(&_) -> _), ("removed", Finding::awaits_deletion)]
        {
            for (command, wanted) in [("SADD", true), ("SREM", false)] {
                let names =
                    findings.iter().filter(|it| is_counted(it) == wanted).map(|it| it.history.subject.to_string());
                if let names @ [_, ..] = &*Vec::from_iter(names) {
                    commands.cmd(command).arg(self.key(key)).arg(names);
                }
            }
        }
        if findings.is_empty() { Ok(()) } else { self.register.ask(&commands).await }
    }
}
