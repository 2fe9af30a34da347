//! `takedowns remove`. Each step may be cut short, and the same command then finishes the work:
//!
//! 1. Save the names, so that the file can undo the decision.
//! 2. Note the decision, and wait for the writes that began before it. From then on, nothing adds these objects.
//! 3. Save the objects, their files and their failure records.
//! 4. Delete them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use replay_common::text::{plural, printable};
use replay_common::{Error, Usage};
use replay_contents::{Store, Stores};
use replay_engine::failures::Stored as Record;
use replay_engine::takedowns::owner;
use replay_model::{Swhid, SwhidKind};
use replay_storage::objstorage::FileId;
use replay_storage::{Holdings, Remover, Stored, Target};
use serde::Serialize;

use super::choice::{Choice, Chosen, Wanted};
use super::files::{self, Found, Keep};
use super::setup::{STORAGE, Setup};
use super::storages::storages_of;
use crate::failures::{Filter, Subjects};
use crate::jobs::JobContext;
use crate::redis_client::Redis;
use crate::takedowns::save_file::{Item, SaveWriter, can_hold};
use crate::takedowns::{Decision, Fact, History, SERVER, State, Subject, owner_of_record, wait_for_earlier_writes};

const TARGETS_AT_ONCE: usize = 200;

const FILES_STAY: &str = "The contents' files, until `remove` is also run with a config that has `objstorage_dst`.";
const UNKNOWN_FILES_STAY: &str =
    "The files whose hashes are not known. Run `remove` with the graph's config, and then again with this one.";
const ROWS_STAY: &str = "The objects in the storage, until `remove` is also run with a config that has `storage`.";
const LEFTOVERS: [&str; 3] = [
    "Whatever was made from the mirror: dumps, a search index, cooked archives, the topics of a `journal_writer`.",
    "The objects that these point at, and the metadata on these, unless they are named too.",
    "The SWHIDs, hashes and URLs in the register and in the workers' logs.",
];

pub(crate) struct Options {
    pub wanted: Wanted,
    pub save: Option<PathBuf>,
    /// Leaves the deleting to another program.
    pub record_only: bool,
    pub discards_unreadable: bool,
}

#[derive(Default, Serialize)]
pub(crate) struct Plan {
    pub objects: Vec<Planned>,
    /// How many objects of each type go.
    pub types: BTreeMap<&'static str, u64>,
    /// Why each of the rows that cannot be saved makes no object.
    pub unreadable: Vec<String>,
    pub failure_records: u64,
    pub files: u64,
    /// In an object storage that may not delete.
    pub files_that_stay: u64,
    /// Of contents that are known only by their SWHID, which does not name a file.
    pub files_not_looked_for: u64,
    pub left_out: BTreeMap<&'static str, u64>,
    pub stays: Vec<&'static str>,
    /// No worker has used this Redis yet, so it may be the wrong one.
    pub is_register_new: bool,
    /// False with `--record-only` where the storage cannot give them.
    pub saves_objects: bool,
}

#[derive(Serialize)]
pub(crate) struct Planned {
    pub swhid: String,
    pub url: Option<String>,
    /// Whether the storage has it, or anything that goes with it. `None` if it is not asked.
    pub stored: Option<bool>,
}

pub(crate) struct Removal {
    pub plan: Plan,
    setup: Setup,
    options: Options,
    objects: Vec<Chosen>,
    targets: Vec<Target>,
    remover: Option<Arc<dyn Remover>>,
    stores: Option<Stores>,
    records: Option<Redis>,
}

/// What is in the file, and may be deleted.
#[derive(Default)]
struct Saved {
    record_keys: Vec<String>,
    files: Vec<(Arc<Store>, FileId)>,
}

impl Removal {
    /// Changes neither the storage nor any decision.
    pub(crate) async fn plan(context: &JobContext, options: Options) -> anyhow::Result<Self> {
        let setup = Setup::read(context)?;
        let remover = match (options.record_only, &options.save) {
            _ if setup.config.is_for_files() => None,
            (false, _) => Some(remover_of(&setup)?),
            (true, Some(_)) if setup.config.has("storage") => setup.config.storage()?.open_remover()?,
            (true, _) => None,
        };
        let is_register_new = !setup.register.exists().await?;
        if !is_register_new {
            setup.read_new_notifications().await?;
        }
        let Choice { objects, left_out } = options.wanted.choose(&setup, [State::Undecided, State::Removed]).await?;
        let targets: Vec<Target> = objects.iter().map(target_of).collect::<Result<_, _>>()?;
        let has_files = setup.config.has_files() && (options.save.is_some() || !options.record_only);
        let stores = if has_files { storages_of(&setup.config, &setup.replayer)?.files } else { None };
        let has_contents = targets.iter().any(|target| target.swhid.kind == SwhidKind::Content);
        let elsewhere =
            [(has_contents && !setup.config.has_files(), FILES_STAY), (setup.config.is_for_files(), ROWS_STAY)];
        let elsewhere = elsewhere.into_iter().filter(|(applies, _)| *applies).map(|(_, sentence)| sentence);
        let stays = elsewhere
            .chain(remover.iter().flat_map(|remover| remover.leftovers()).chain(&LEFTOVERS).copied())
            .collect();
        let records = setup.replayer.error_reporter.clone().map(Redis::new);
        let plan = Plan {
            left_out,
            stays,
            is_register_new,
            saves_objects: remover.is_some() || setup.config.is_for_files(),
            ..Plan::default()
        };
        let mut removal = Self { plan, setup, options, objects, targets, remover, stores, records };
        removal.survey().await.and(Ok(removal))
    }

    async fn survey(&mut self) -> anyhow::Result<()> {
        let (mut stored, mut ids) =
            (HashSet::new(), BTreeSet::from_iter(self.objects.iter().flat_map(|it| it.history.files())));
        if let Some(remover) = &self.remover {
            if !self.options.record_only {
                self.ask_storage(|| remover.check_removing()).await?;
            }
            for targets in self.targets.chunks(TARGETS_AT_ONCE) {
                for object in self.ask_storage(|| remover.holdings(targets)).await?.objects {
                    match savable(object) {
                        Ok(object) => {
                            stored.extend(owner(&object));
                            ids.extend(object.as_content().and_then(FileId::of));
                            *self.plan.types.entry(object.object_type().name()).or_default() += 1;
                        }
                        Err(problem) => self.plan.unreadable.push(problem),
                    }
                }
            }
        }
        for (stores, id) in self.stores.iter().flat_map(|stores| ids.iter().map(move |id| (stores, id))) {
            let Found { deletable, stays, problem, .. } = files::find(&self.setup, stores, id, Keep::Nothing).await?;
            stored.extend(id.swhid().filter(|_| stays || !deletable.is_empty()));
            self.plan.files += u64::from(!deletable.is_empty());
            self.plan.files_that_stay += u64::from(stays);
            self.plan.unreadable.extend(problem);
        }
        let with_hashes = HashSet::<Swhid>::from_iter(ids.iter().filter_map(FileId::swhid));
        let is_unknown = |swhid: &Swhid| swhid.kind == SwhidKind::Content && !with_hashes.contains(swhid);
        if self.stores.is_some() && self.remover.is_none() {
            self.plan.files_not_looked_for = self.targets.iter().filter(|it| is_unknown(&it.swhid)).count() as u64;
            self.plan.stays.splice(..0, (self.plan.files_not_looked_for > 0).then_some(UNKNOWN_FILES_STAY));
        }
        let planned = |(Target { swhid, .. }, Chosen { url, .. }): (&Target, &Chosen)| Planned {
            swhid: swhid.to_string(),
            url: url.clone(),
            stored: (self.remover.is_some() || self.stores.is_some() && with_hashes.contains(swhid))
                .then(|| stored.contains(swhid)),
        };
        self.plan.objects = self.targets.iter().zip(&self.objects).map(planned).collect();
        self.plan.failure_records = self.failure_records(|_| Ok(())).await?.len() as u64;
        Ok(())
    }

    pub(crate) async fn carry_out(&mut self) -> anyhow::Result<()> {
        let Self { setup: setup @ Setup { register, outages, .. }, options, .. } = &*self;
        let no_file = "nothing was deleted: give --save a file for the objects";
        anyhow::ensure!(options.save.is_some() || options.record_only, Usage(no_file.into()));
        self.check_all_can_be_saved(self.plan.unreadable.len())?;
        register.create_if_absent().await?;
        if let Some(mut file) = self.open_file()? {
            self.targets.iter().try_for_each(|target| file.add(&Item::Name(target.swhid)))?;
            file.commit()?;
        }

        let new = self.objects.iter().filter(|it| it.history.state() != State::Removed);
        setup.decide(Decision::Removed, new.map(|it| (&it.history, it.url.clone()))).await?;
        tracing::debug!("the decision is noted");
        wait_for_earlier_writes(register, outages).await?;

        let Saved { record_keys, files } = self.save().await?;
        tracing::debug!("the objects are saved");

        let refused = if options.record_only { 0 } else { files::delete(setup, &files).await?.len() as u64 };
        self.delete().await?;
        for (redis, keys) in self.records.iter().flat_map(|it| record_keys.chunks(1000).map(move |keys| (it, keys))) {
            outages.retry("Redis", || redis.delete(keys)).await?;
        }
        let subjects = Vec::from_iter(self.targets.iter().map(|target| Subject::Object(target.swhid)));
        outages.retry(SERVER, || register.touch(&subjects)).await?;
        (self.plan.files, self.plan.files_that_stay) =
            (self.plan.files.saturating_sub(refused), self.plan.files_that_stay + refused);
        Ok(())
    }

    fn open_file(&self) -> Result<Option<SaveWriter>, Error> {
        self.options.save.as_deref().map(SaveWriter::open).transpose()
    }

    fn check_all_can_be_saved(&self, unreadable: usize) -> Result<(), Error> {
        if unreadable == 0 || self.options.discards_unreadable {
            return Ok(());
        }
        Err(Error::setup(
            format!("nothing was deleted, as {} cannot be saved", plural(unreadable as u64, "damaged object")),
            "Mend them with `replay verify --deep --repair`, or add --discard-unreadable to delete them for good.",
        ))
    }

    async fn save(&self) -> anyhow::Result<Saved> {
        let (Setup { register, outages, .. }, mut saved) = (&self.setup, Saved::default());
        let Some(mut file) = self.open_file()? else {
            return Ok(Saved { record_keys: self.failure_records(|_| Ok(())).await?, ..saved });
        };
        let mut unreadable = 0;
        for (remover, targets) in self.portions() {
            let Holdings { objects, changed } = self.ask_storage(|| remover.holdings(targets)).await?;
            // Once the rows are gone, only the register can name their files.
            let ids = objects.iter().flatten().filter_map(|object| FileId::of(object.as_content()?));
            let facts = Vec::from_iter(ids.filter_map(|id| Fact::of_file(&id)));
            outages.retry(SERVER, || register.add(&facts)).await?;
            let objects = objects.into_iter().map(|it| savable(it).map(Item::Object));
            for item in objects.chain(changed.into_iter().filter_map(|it| savable(it).ok()).map(Item::Changed).map(Ok))
            {
                match item {
                    Ok(item) => file.add(&item)?,
                    Err(_) => unreadable += 1,
                }
            }
        }
        if let Some(stores) = &self.stores {
            let subjects = Vec::from_iter(self.objects.iter().map(|it| it.history.subject.clone()));
            for id in outages.retry(SERVER, || register.histories(&subjects)).await?.iter().flat_map(History::files) {
                let Found { bytes, deletable, problem, .. } =
                    files::find(&self.setup, stores, &id, Keep::Bytes).await?;
                bytes.map(|bytes| file.add(&Item::File(id.clone(), bytes))).transpose()?;
                unreadable += usize::from(problem.is_some());
                saved.files.extend(deletable.into_iter().map(|store| (store, id.clone())));
            }
        }
        self.check_all_can_be_saved(unreadable)?;
        saved.record_keys =
            self.failure_records(|it| file.add(&Item::Record(it.key.text.clone(), it.value.clone()))).await?;
        Ok(file.commit().and(Ok(saved))?)
    }

    async fn delete(&self) -> anyhow::Result<()> {
        for (remover, targets) in self.portions().filter(|_| !self.options.record_only) {
            self.ask_storage(|| remover.delete(targets)).await?;
            if !self.ask_storage(|| remover.holdings(targets)).await?.objects.is_empty() {
                let remedy =
                    "Give every writer `replayer.takedowns`, check that all clocks agree, and run the command again.";
                return Err(Error::setup("some objects are still stored after their deletion", remedy).into());
            }
            tracing::debug!("deleted {}", plural(targets.len() as u64, "object"));
        }
        Ok(())
    }

    fn portions(&self) -> impl Iterator<Item = (&dyn Remover, &[Target])> {
        self.remover
            .iter()
            .flat_map(|remover| self.targets.chunks(TARGETS_AT_ONCE).map(|targets| (&**remover, targets)))
    }

    /// Shows `each` those that go with the targets, and gives their keys.
    async fn failure_records(&self, mut each: impl FnMut(&Record) -> Result<(), Error>) -> anyhow::Result<Vec<String>> {
        let Some(redis) = &self.records else { return Ok(Vec::new()) };
        let swhids = HashSet::<Swhid>::from_iter(self.targets.iter().map(|target| target.swhid));
        let (filter, mut keys) = (Filter { subjects: Subjects::Both, ..Filter::default() }, HashSet::new());
        let mut selection = filter.select(redis);
        while let Some(records) = selection.next().await? {
            for record in records.into_iter().filter(|it| owner_of_record(it).is_some_and(|it| swhids.contains(&it))) {
                each(&record)?;
                keys.insert(record.key.text);
            }
        }
        Ok(keys.into_iter().collect())
    }

    async fn ask_storage<T, F: Future<Output = Result<T, Error>>>(&self, call: impl Fn() -> F) -> Result<T, Error> {
        let Setup { outages, replayer, .. } = &self.setup;
        self.setup.retry(STORAGE, || outages.within(STORAGE, replayer.deadlines.call, call())).await
    }
}

fn remover_of(setup: &Setup) -> anyhow::Result<Arc<dyn Remover>> {
    let pipeline = setup.config.storage()?;
    let backend = pipeline.describe().pop().unwrap_or_default();
    let cannot = format!(
        "this storage cannot delete objects ({backend}). Name the database itself, with `cls: postgresql` or \
         `cls: cassandra`; or add --record-only, and delete with swh.alter"
    );
    Ok(pipeline.open_remover()?.ok_or(Usage(cannot))?)
}

fn target_of(Chosen { history, url }: &Chosen) -> Result<Target, Usage> {
    let unknown = || Usage(format!("{} has no SWHID, so it can only be kept", printable(&history.subject.to_string())));
    Ok(Target { swhid: history.subject.swhid().ok_or_else(unknown)?, url: url.as_deref().map(Into::into) })
}

fn savable(stored: Stored) -> Result<replay_model::Object, String> {
    match stored {
        Ok(object) if can_hold(&object) => Ok(object),
        Ok(object) => Err(format!("a {} breaks a rule of the model", object.object_type())),
        Err(row) => Err(row.to_string()),
    }
}
