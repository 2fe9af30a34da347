//! Counts the subjects that need a person: withdrawn or removed, and still in the storage.
//!
//! A register may know a million objects that a storage never had, so the answers are kept in Redis, for each storage
//! apart. They follow the register's changes. What changes unannounced, as by another program's deletion or a restored
//! backup, is found by asking again: for a sample of those counted, and slowly for all.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use replay_common::Error;
use replay_storage::{Reader, Stored};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::fact::Fact;
use super::history::{History, State};
use super::register::{PREFIX, Position, Register};
use super::subject::Subject;
use super::writes;

const ITEMS_AT_ONCE: usize = 8;
const SAMPLE: usize = 500;

pub(crate) struct Finding {
    pub history: History,
    /// `None` if the storage cannot tell, or was not asked.
    pub is_stored: Option<bool>,
}

impl Finding {
    pub(crate) fn awaits_decision(&self) -> bool {
        self.history.state() == State::Undecided && self.is_stored != Some(false)
    }

    pub(crate) fn awaits_deletion(&self) -> bool {
        self.history.state() == State::Removed && self.is_stored == Some(true)
    }
}

/// Asks the storage for the subjects that are undecided or removed, or with `all` for each.
pub(crate) async fn inspect(
    register: &Register,
    reader: Option<&dyn Reader>,
    histories: Vec<History>,
    all: bool,
) -> Result<Vec<Finding>, Error> {
    let Some(reader) = reader else {
        return Ok(histories.into_iter().map(|history| Finding { history, is_stored: None }).collect());
    };
    let translated = translate_old_tombstones(register, reader, &histories).await?;
    let asked =
        |it: &History| it.subject.swhid().filter(|_| all || matches!(it.state(), State::Undecided | State::Removed));
    let swhids = Vec::from_iter(histories.iter().filter_map(asked));
    let mut answers = if swhids.is_empty() { Vec::new() } else { reader.holds(&swhids).await? }.into_iter();
    let finding = |history: History| {
        let is_stored =
            asked(&history).and_then(|_| answers.next()).or(translated.contains(&history.subject).then_some(false));
        Finding { history, is_stored }
    };
    Ok(histories.into_iter().map(finding).collect())
}

/// Copies the facts of each old tombstone to the stored contents that it names, which then stand for it. Gives the
/// subjects for which the storage could tell.
pub(crate) async fn translate_old_tombstones(
    register: &Register,
    reader: &dyn Reader,
    histories: &[History],
) -> Result<HashSet<Subject>, Error> {
    let mut translated = HashSet::new();
    for old in histories {
        let (Subject::Sha1(sha1), State::Undecided) = (&old.subject, old.state()) else { continue };
        let subject_of = |stored: Stored| stored.ok()?.swhid().map(Subject::Object);
        let found = reader.find_by_sha1(*sha1).await?;
        let Some(subjects) = found.and_then(|it| it.into_iter().map(subject_of).collect::<Option<Vec<_>>>()) else {
            continue;
        };
        for History { subject, facts } in register.histories(&subjects).await? {
            let is_new =
                |it: &&Fact| matches!(it, Fact::Withdrawn { .. } | Fact::Written { .. }) && !facts.contains(it);
            register
                .add(&Vec::from_iter(old.facts.iter().filter(is_new).map(|it| (subject.clone(), it.clone()))))
                .await?;
        }
        translated.insert(old.subject.clone());
    }
    Ok(translated)
}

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
    reader: Option<Arc<dyn Reader>>,
    /// Tells this storage's answers from another's.
    pub name: String,
}

impl Census {
    /// The reader must not wait out outages.
    pub(crate) fn new(register: Arc<Register>, reader: Option<Arc<dyn Reader>>, address: &str) -> Self {
        Self { register, reader, name: format!("census:{:08x}", crc32fast::hash(address.as_bytes())) }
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
        let findings = inspect(&self.register, self.reader.as_deref(), histories, false).await?;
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
