//! The register's keys in Redis. No call waits out an outage, and each may be repeated.
//!
//! - `facts` is a sorted set in which all scores are 0, so that it is ordered by its members: a subject, a NUL and a fact.
//!   Nothing is ever changed or deleted there, so writers need no lock and an import is a union.
//! - `changes` is a list of the subjects that are worth another look, from which workers and the census keep up to date.
//!   An item is a random mark, then subjects, a line each. Only a new or mended register gets the list, so one that is lost
//!   stays lost and is noticed.

use std::time::Duration;

use async_trait::async_trait;
use chrono::Utc;
use redis::{FromRedisValue, Pipeline};
use replay_common::text::printable;
use replay_common::{Error, ErrorKind};
use replay_engine::takedowns::{Removals, owner};
use replay_storage::Entry;
use serde::{Deserialize, Serialize};

use super::config::TakedownsConfig;
use super::fact::Fact;
use super::history::{History, State};
use super::subject::Subject;
use crate::redis_client::Redis;

/// Its name in an outage.
pub(crate) const SERVER: &str = "the takedown register";
pub(crate) const VERSION: u32 = 1;

pub(super) const PREFIX: &str = "replay:takedowns";
const VERSION_KEY: &str = "replay:takedowns:version";
const FACTS: &str = "replay:takedowns:facts";
const CHANGES: &str = "replay:takedowns:changes";

const SUBJECTS_IN_ITEM: usize = 250;
/// Bounds the time for which one request holds the server.
const AT_ONCE: usize = 1000;
const MEND: &str = "Bring it back with `replay takedowns import`. Without an export, delete the keys \
    `replay:takedowns:*`, restart the workers without `must_exist`, run `replay takedowns scan`, and repeat the decisions.";

pub(crate) struct Register {
    redis: Redis,
    deadline: Duration,
    pub config: TakedownsConfig,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Absent,
    /// Some of its keys are gone.
    Damaged,
    Whole,
}

/// How far `changes` has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    pub items: usize,
    /// Of the last of them. It tells whether this is still the same list.
    mark: String,
}

pub(super) struct Changes {
    items: Vec<String>,
    pub position: Position,
    /// How many items follow.
    pub left: usize,
}

impl Changes {
    pub(super) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.items.iter().flat_map(|item| item.lines().skip(1)).filter_map(Subject::parse)
    }
}

impl Register {
    /// A request that takes longer than `deadline` is an outage.
    pub(crate) fn new(config: &TakedownsConfig, deadline: Duration) -> Self {
        Self { redis: Redis::new(config.redis.clone()), deadline, config: config.clone() }
    }

    pub(super) async fn ask<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Error> {
        self.redis.query_all(commands, self.deadline).await.map_err(|error| error.context(SERVER))
    }

    pub(super) fn lost(&self, how: &str) -> Error {
        Error::new(ErrorKind::Outage, format!("{SERVER} in Redis at {} {how}", self.config.redis)).with_remedy(MEND)
    }

    pub(crate) async fn condition(&self) -> Result<Condition, Error> {
        let mut commands = redis::pipe();
        commands.atomic().get(VERSION_KEY).exists(FACTS).exists(CHANGES);
        commands.cmd("ZLEXCOUNT").arg(FACTS).arg(&range_of(&Subject::Register));
        let (version, has_facts, has_changes, ids): (Option<String>, bool, bool, u64) = self.ask(&commands).await?;
        match version {
            Some(version) if version != VERSION.to_string() => Err(Error::setup(
                format!("{SERVER} has version {}, and this replay knows only version {VERSION}", printable(&version)),
                "Upgrade replay.",
            )),
            Some(_) if has_changes && ids > 0 => Ok(Condition::Whole),
            None if !has_facts && !has_changes => Ok(Condition::Absent),
            _ => Ok(Condition::Damaged),
        }
    }

    /// Whether there is one. Fails if it is damaged, or absent though the config says that it must exist.
    pub(crate) async fn exists(&self) -> Result<bool, Error> {
        match self.condition().await? {
            Condition::Whole => Ok(true),
            Condition::Absent if !self.config.must_exist => Ok(false),
            Condition::Absent => Err(self.lost("is gone")),
            Condition::Damaged => Err(self.lost("has lost some of its keys")),
        }
    }

    /// Two processes may both make it, which gives it two ids.
    pub(crate) async fn create_if_absent(&self) -> Result<(), Error> {
        if self.exists().await? {
            return Ok(());
        }
        let created = Fact::Created { id: mark(), time: Utc::now().timestamp_millis() };
        let mut commands = redis::pipe();
        commands.atomic().set_nx(VERSION_KEY, VERSION).zadd(FACTS, member(&Subject::Register, &created), 0);
        self.ask::<()>(commands.rpush(CHANGES, mark())).await?;
        tracing::warn!(
            "made a new, empty takedown register in Redis at {}: `replay takedowns scan` adds the tombstones that were \
             replayed before, and `replay takedowns import` an earlier register",
            self.config.redis
        );
        Ok(())
    }

    /// The server's `INFO`.
    pub(crate) async fn server_info(&self) -> Result<String, Error> {
        self.ask::<(String,)>(redis::pipe().cmd("INFO")).await.map(|(info,)| info)
    }

    /// Adds the facts, and lists their subjects among the changes.
    pub(crate) async fn add(&self, facts: &[(Subject, Fact)]) -> Result<(), Error> {
        for facts in facts.chunks(AT_ONCE) {
            // Each worker reads every change, and has no use for those of visits, which are many.
            let listed = facts.iter().filter(|(_, fact)| !matches!(fact, Fact::PartWithdrawn { .. }));
            let mut commands = redis::pipe();
            commands.atomic().zadd_multiple(FACTS, &members(facts)).ignore();
            self.list_changes(commands, &Vec::from_iter(listed.map(|(subject, _)| subject.clone()))).await?;
        }
        Ok(())
    }

    /// Tells the census that the storage may have gained or lost these.
    pub(crate) async fn touch(&self, subjects: &[Subject]) -> Result<(), Error> {
        for subjects in subjects.chunks(AT_ONCE) {
            self.list_changes(redis::pipe(), subjects).await?;
        }
        Ok(())
    }

    async fn list_changes(&self, mut commands: Pipeline, subjects: &[Subject]) -> Result<(), Error> {
        // An item at a time, which is all that Redis before version 4 takes.
        for item in items_of(subjects) {
            commands.rpush_exists(CHANGES, item);
        }
        let lengths: Vec<u64> = self.ask(&commands).await?;
        if lengths.contains(&0) { Err(self.lost("is gone")) } else { Ok(()) }
    }

    /// Adds facts to a register that is absent or damaged. Nobody uses it until [`Self::mend`].
    pub(crate) async fn add_unlisted(&self, facts: &[(Subject, Fact)]) -> Result<(), Error> {
        self.ask(redis::pipe().atomic().del(VERSION_KEY).zadd_multiple(FACTS, &members(facts))).await
    }

    /// Rebuilds the other keys from the facts.
    pub(crate) async fn mend(&self) -> Result<(), Error> {
        let (unfinished, mut after) = (format!("{CHANGES}:{}", mark()), None);
        self.ask::<()>(redis::pipe().rpush(&unfinished, mark()).expire(&unfinished, 86_400)).await?;
        while let Some(page) = self.page(&mut after).await? {
            let subjects = Vec::from_iter(page.into_iter().filter(|it| it.state() != State::Part).map(|it| it.subject));
            self.ask::<()>(redis::pipe().rpush(&unfinished, Vec::from_iter(items_of(&subjects)))).await?;
        }
        self.ask(redis::pipe().atomic().rename(&unfinished, CHANGES).persist(CHANGES).set(VERSION_KEY, VERSION)).await
    }

    /// One for each subject, in their order.
    pub(crate) async fn histories(&self, subjects: &[Subject]) -> Result<Vec<History>, Error> {
        let mut histories = Vec::with_capacity(subjects.len());
        for subjects in subjects.chunks(AT_ONCE) {
            let mut commands = redis::pipe();
            for subject in subjects {
                commands.cmd("ZRANGEBYLEX").arg(FACTS).arg(&range_of(subject));
            }
            for (subject, members) in subjects.iter().zip(self.ask::<Vec<Vec<String>>>(&commands).await?) {
                let facts = members.iter().map(|member| Ok(self.read(member)?.1)).collect::<Result<_, Error>>()?;
                histories.push(History { subject: subject.clone(), facts });
            }
        }
        Ok(histories)
    }

    pub(crate) async fn facts_of(&self, subject: Subject) -> Result<Vec<Fact>, Error> {
        Ok(self.histories(&[subject]).await?.into_iter().flat_map(|history| history.facts).collect())
    }

    /// The subjects that follow `after`, which is moved on. `None` at the end.
    pub(crate) async fn page(&self, after: &mut Option<Subject>) -> Result<Option<Vec<History>>, Error> {
        let start = after.as_ref().map_or("-".to_owned(), |subject| format!("[{subject}\x01"));
        let mut commands = redis::pipe();
        commands.zrangebylex_limit(FACTS, start, "+", 0, AT_ONCE as isize);
        let mut page = Vec::<History>::new();
        for member in self.ask::<(Vec<String>,)>(&commands).await?.0 {
            match (self.read(&member)?, page.last_mut()) {
                ((subject, fact), Some(last)) if last.subject == subject => last.facts.push(fact),
                ((subject, fact), _) => page.push(History { subject, facts: vec![fact] }),
            }
        }
        // The page may end among the facts of its last subject.
        let Some(last) = page.last_mut() else { return Ok(None) };
        last.facts = self.facts_of(last.subject.clone()).await?;
        *after = Some(last.subject.clone());
        Ok(Some(page))
    }

    /// Runs `commands`, whose answers must be ignored, then reads up to `most` items. `None` if the list is no longer the
    /// one that was read up to `from`. Fails unless the register has the fact `created`, if that is given.
    pub(super) async fn changes(
        &self,
        mut commands: Pipeline,
        from: &Position,
        most: usize,
        created: Option<&Fact>,
    ) -> Result<Option<Changes>, Error> {
        let (first, last) = (from.items.saturating_sub(1), from.items + most - 1);
        commands.atomic().get(VERSION_KEY).lrange(CHANGES, first as isize, last as isize).llen(CHANGES);
        commands.zscore(FACTS, created.map(|it| member(&Subject::Register, it)).unwrap_or_default());
        let (version, mut items, length, score): (Option<String>, Vec<String>, usize, Option<f64>) =
            self.ask(&commands).await?;
        if version != Some(VERSION.to_string()) || length == 0 {
            return Err(self.exists().await.err().unwrap_or_else(|| self.lost("is gone")));
        }
        if created.is_some() && score.is_none() {
            return Err(self.lost("was recreated, and lacks the decisions of the one that this process began with"));
        }
        let mark_of = |item: &String| item.lines().next().unwrap_or_default().to_owned();
        if from.items > 0 && items.first().map(mark_of).as_ref() != Some(&from.mark) {
            return Ok(None);
        }
        let position = Position { items: first + items.len(), mark: items.last().map(mark_of).unwrap_or_default() };
        items.drain(..from.items.min(1));
        Ok(Some(Changes { items, left: length.saturating_sub(position.items), position }))
    }

    /// Whether this process is the one to do a shared task. Nobody else gets it for `lasting`.
    pub(crate) async fn take_turn(&self, task: &str, lasting: Duration) -> Result<bool, Error> {
        let mut commands = redis::pipe();
        commands.cmd("SET").arg(format!("{PREFIX}:turn:{task}")).arg("").arg("NX").arg("PX").arg(millis(lasting));
        Ok(self.ask::<(Option<String>,)>(&commands).await?.0.is_some())
    }

    pub(crate) async fn end_turn(&self, task: &str, next_in: Duration) -> Result<(), Error> {
        self.ask(redis::pipe().pset_ex(format!("{PREFIX}:turn:{task}"), "", millis(next_in))).await
    }

    fn read(&self, member: &str) -> Result<(Subject, Fact), Error> {
        let parts = member.split_once('\0');
        let read = parts.and_then(|(subject, fact)| Subject::parse(subject).zip(serde_json::from_str(fact).ok()));
        let remedy = format!("Upgrade replay if a later release wrote it. Else take it out of {FACTS} with ZREM.");
        read.ok_or_else(|| self.lost(&format!("holds \"{}\", which is no fact", printable(member))).with_remedy(remedy))
    }
}

#[async_trait]
impl Removals for Register {
    async fn removed(&self, objects: &[Entry]) -> Result<Vec<bool>, Error> {
        let owners = Vec::from_iter(objects.iter().map(|object| owner(object).map(Subject::Object)));
        let mut histories = self.histories(&Vec::from_iter(owners.iter().flatten().cloned())).await?.into_iter();
        let is_removed =
            |owner: &Option<_>| owner.is_some() && histories.next().is_some_and(|it| it.state() == State::Removed);
        Ok(owners.iter().map(is_removed).collect())
    }
}

pub(super) fn millis(time: Duration) -> u64 {
    time.as_millis().clamp(1, u32::MAX.into()) as u64
}

pub(super) fn mark() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn member(subject: &Subject, fact: &Fact) -> String {
    format!("{subject}\0{}", serde_json::to_string(fact).unwrap_or_default())
}

fn members(facts: &[(Subject, Fact)]) -> Vec<(u8, String)> {
    facts.iter().map(|(subject, fact)| (0, member(subject, fact))).collect()
}

fn range_of(subject: &Subject) -> [String; 2] {
    [format!("[{subject}\0"), format!("({subject}\x01")]
}

/// The last has only a mark, as each write reads the last item again.
fn items_of(subjects: &[Subject]) -> impl Iterator<Item = String> {
    let item = |subjects: &[Subject]| mark() + &String::from_iter(subjects.iter().map(|it| format!("\n{it}")));
    subjects.chunks(SUBJECTS_IN_ITEM).map(item).chain([mark()])
}
