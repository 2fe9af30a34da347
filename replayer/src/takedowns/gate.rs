//! What a process that writes objects knows of the register, and how it keeps that true for the length of each write.
//!
//! It holds only a fingerprint of each subject. An object that matches one is looked up in Redis.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use metrics::counter;
use parking_lot::{Mutex, RwLock};
use redis::Pipeline;
use replay_common::{Error, Outages};
use replay_engine::takedowns::owner;
use replay_model::{Object, Swhid};
use replay_storage::Entry;

use super::config::TakedownsConfig;
use super::fact::Fact;
use super::history::{History, State};
use super::register::{Position, Register, SERVER};
use super::subject::Subject;
use super::writes::Announcement;

/// Up to about 2 MB.
const ITEMS_AT_ONCE: usize = 160;

pub(crate) struct Gate {
    pub register: Arc<Register>,
    pub(super) outages: Outages,
    /// Tells this register from one that is made after it is lost.
    created: Option<Fact>,
    write_timeout: Duration,
    fingerprints: RwLock<HashSet<u64, foldhash::fast::RandomState>>,
    position: Mutex<Position>,
}

/// A write that removals wait for, until it is [ended](Gate::end).
pub(crate) struct Write {
    announcement: Announcement,
    /// For each of its objects, if the register may know it.
    histories: Vec<Option<History>>,
}

impl Write {
    pub(crate) fn is_removed(&self, index: usize) -> bool {
        self.histories[index].as_ref().is_some_and(|history| history.state() == State::Removed)
    }

    pub(super) fn is_no_longer_removed(&self, index: usize) -> bool {
        self.histories[index].as_ref().is_some_and(History::was_ever_removed) && !self.is_removed(index)
    }
}

impl Gate {
    /// Waits until the register can be read.
    pub(crate) async fn open(
        config: &TakedownsConfig,
        write_timeout: Duration,
        outages: &Outages,
    ) -> Result<Arc<Self>, Error> {
        // So that a silent Redis fails as an outage, before a write's own deadline could blame an object.
        let register = Arc::new(Register::new(config, write_timeout / 4));
        let open = async || {
            register.create_if_absent().await?;
            let created = register.facts_of(Subject::Register).await?.pop();
            let (register, outages, (fingerprints, position)) = (register.clone(), outages.clone(), Default::default());
            let gate = Self { register, outages, created, write_timeout, fingerprints, position };
            gate.catch_up(redis::pipe()).await.and(Ok(Arc::new(gate)))
        };
        outages.retry(SERVER, open).await
    }

    /// Runs `first`, and then learns every subject that the register has.
    async fn catch_up(&self, mut first: Pipeline) -> Result<(), Error> {
        loop {
            let (from, commands) = (self.position.lock().clone(), std::mem::take(&mut first));
            let changes = self.register.changes(commands, &from, ITEMS_AT_ONCE, self.created.as_ref()).await?;
            if let Some(changes) = changes.as_ref().filter(|changes| changes.position != from) {
                self.learn(changes.subjects());
            }
            let mut position = self.position.lock();
            match changes {
                Some(changes) => {
                    // Another write may have read further meanwhile.
                    if *position == from {
                        *position = changes.position;
                    }
                    if changes.left == 0 {
                        return Ok(());
                    }
                }
                None if *position == from => {
                    tracing::error!(
                        "{SERVER} has gone back in time, as after a failover or an import: repeat the last decisions \
                         unless `replay takedowns list --all` has them, and run `replay takedowns scan --since`"
                    );
                    counter!("replay_takedown_register_setbacks_total").increment(1);
                    *position = Position::default();
                }
                None => {}
            }
        }
    }

    /// Waits out outages.
    pub(crate) async fn learn_changes(&self) -> Result<(), Error> {
        self.outages.retry(SERVER, || self.catch_up(redis::pipe())).await
    }

    pub(super) fn learn(&self, subjects: impl Iterator<Item = Subject>) {
        let new = Vec::from_iter(subjects.filter_map(|subject| subject.fingerprint()));
        if !new.is_empty() {
            self.fingerprints.write().extend(new);
        }
    }

    fn may_know(&self, subject: &Subject) -> bool {
        subject.fingerprint().is_some_and(|fingerprint| self.fingerprints.read().contains(&fingerprint))
    }

    /// Those of the object's own names that the register may know.
    pub(super) fn known_names(&self, object: &Object) -> impl Iterator<Item = Subject> {
        let swhid = object.swhid().and_then(|_| owner(object)).map(Subject::Object);
        let sha1 = object.as_content().and_then(|content| content.sha1[..].try_into().ok()).map(Subject::Sha1);
        swhid.into_iter().chain(sha1).filter(|subject| self.may_know(subject))
    }

    async fn histories(&self, owners: &[Option<Swhid>]) -> Result<Vec<Option<History>>, Error> {
        let known = Vec::from_iter(owners.iter().map(|it| it.map(Subject::Object).filter(|it| self.may_know(it))));
        let mut histories =
            self.register.histories(&Vec::from_iter(known.iter().flatten().cloned())).await?.into_iter();
        Ok(known.iter().map(|subject| subject.as_ref().and_then(|_| histories.next())).collect())
    }

    /// Whether a person has removed each, for a caller that stores nothing.
    pub(crate) async fn removed(&self, owners: &[Option<Swhid>]) -> Result<Vec<bool>, Error> {
        self.catch_up(redis::pipe()).await?;
        self.removed_so_far(owners).await
    }

    /// The same, of the subjects that this process has learnt.
    pub(super) async fn removed_so_far(&self, owners: &[Option<Swhid>]) -> Result<Vec<bool>, Error> {
        let histories = self.histories(owners).await?;
        Ok(histories.iter().map(|it| it.as_ref().is_some_and(|history| history.state() == State::Removed)).collect())
    }

    /// Of objects with these owners. The write must be given up within `write_timeout`, or be [renewed](Self::renewing).
    pub(crate) async fn begin(&self, owners: &[Option<Swhid>]) -> Result<Write, Error> {
        let announcement = Announcement::new();
        self.catch_up(announcement.lasting(self.write_timeout)).await?;
        Ok(Write { announcement, histories: self.histories(owners).await? })
    }

    /// Keeps removals waiting for as long as `work` takes.
    pub(crate) async fn renewing<T>(&self, write: &Write, work: impl Future<Output = T>) -> T {
        let renew = async {
            loop {
                tokio::time::sleep(self.write_timeout / 4).await;
                // While Redis is away, no removal gets on either.
                self.register.ask::<()>(&write.announcement.lasting(self.write_timeout)).await.ok();
            }
        };
        tokio::select! {
            outcome = work => outcome,
            never = renew => never,
        }
    }

    /// `objects` are those of the write, unless it stored none.
    pub(crate) async fn end(&self, write: &Write, objects: &[Entry]) -> Result<(), Error> {
        self.catch_up(write.announcement.withdrawal()).await?;
        let held_back = write.histories.iter().flatten().filter(|it| it.state() == State::Removed);
        let unnoted = held_back.filter(|history| !history.facts.contains(&Fact::HeldBack));
        self.register.add(&Vec::from_iter(unnoted.map(|history| (history.subject.clone(), Fact::HeldBack)))).await?;
        // Also those that were held back: an earlier try may have stored them after its deadline, as by a frozen process.
        self.register.touch(&Vec::from_iter(objects.iter().flat_map(|object| self.known_names(object)))).await
    }
}
