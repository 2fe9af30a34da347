//! What a fill takes from the config, and all that it checks before it changes anything.

use std::sync::Arc;

use replay_common::{Error, Outages, Usage, text};
use replay_engine::journal::storage::StorageScan;
use replay_engine::journal::{JournalConfig, JournalSource};
use replay_storage::Pipeline;
use replay_storage::fill::{Fill, FillTarget, Meter, Resources, Space};

use super::bookmark::Bookmark;
use super::file::FileSource;
use super::kafka::KafkaSource;
use super::source::Source;
use super::storage::StorageSource;
use crate::config::{Config, ReplayerConfig};
use crate::jobs::JobContext;

/// More would not speed it up, and would break its promise on memory.
const MOST_MESSAGE_BYTES: usize = 32 << 20;

pub(super) struct Setup {
    pub pipeline: Pipeline,
    pub journal: JournalConfig,
    pub replayer: ReplayerConfig,
    pub target: Arc<dyn FillTarget>,
    pub source: Box<dyn Source>,
}

pub(crate) struct Estimate {
    pub messages: u64,
    pub space: Space,
    /// Whether the command would go on with a fill that was begun.
    pub is_begun: bool,
}

impl Setup {
    pub(super) fn read(context: &JobContext, outages: &Outages) -> anyhow::Result<Self> {
        let config = context.source.load()?;
        let (pipeline, target) = target_of(&config)?;
        if let Some(layer) = pipeline.layers_against_fill().first() {
            let why = format!(
                "a fill cannot honour `{layer}`: its objects are stored only at the end of a window, and cannot be \
                 looked up before the indexes are built. Take it out of a copy of the config, or use ordinary workers"
            );
            return Err(Usage(why).into());
        }
        let (journal, mut replayer) = (config.journal(&context.types)?, config.replayer()?);
        replayer.memory_limit = replayer.memory_limit.min(MOST_MESSAGE_BYTES);
        let source: Box<dyn Source> = match &journal.source {
            JournalSource::Kafka(kafka) => Box::new(KafkaSource::new(&journal, kafka, &replayer, outages.clone())),
            JournalSource::Stream(path) => Box::new(FileSource::open(path, &journal.object_types)?),
            JournalSource::Storage(source) => {
                Box::new(StorageSource(StorageScan::new(&journal, source, replayer.deadlines.call, outages.clone())?))
            }
        };
        Ok(Self { pipeline, journal, replayer, target, source })
    }

    /// That of the fill which was begun, if any. It must be of this journal.
    pub(super) fn bookmark_of(&self, fill: &dyn Fill) -> Result<Option<Bookmark>, Error> {
        match fill.bookmark().as_deref().map(Bookmark::parse).transpose()? {
            Some(Bookmark { journal, .. }) if journal != self.source.identity() => Err(Error::setup(
                format!("the fill in this database reads {journal}, and this command {}", self.source.identity()),
                "Go on with the first config and types, or undo that fill with `replay fill --abort`.",
            )),
            bookmark => Ok(bookmark),
        }
    }

    /// Also gives the bookmark with which a fill would begin.
    pub(super) async fn estimate(&self, fill: &dyn Fill) -> anyhow::Result<(Estimate, Bookmark)> {
        let is_begun = self.bookmark_of(fill)?.is_some();
        if !is_begun {
            fill.check().await?;
        }
        let plan = self.source.plan(!is_begun).await?;
        let (messages, space) = (plan.messages.iter().map(|(_, count)| count).sum(), fill.space(&plan.messages)?);
        let bookmark = Bookmark { journal: self.source.identity().to_owned(), logs: plan.logs, is_loaded: false };
        Ok((Estimate { messages, space, is_begun }, bookmark))
    }
}

impl Estimate {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.space.needed <= self.space.available {
            return Ok(());
        }
        let [needed, available] = [self.space.needed, self.space.available].map(text::size);
        Err(Error::setup(
            format!("the fill needs about {needed} of scratch space, and there is {available}"),
            "Give --scratch a larger disk, or raise --scratch-size. If most offsets of the topics were compacted away, \
             add --ignore-estimate.",
        ))
    }
}

pub(super) fn warn_of_little_memory(space: &Space, resources: &Resources) {
    if (resources.memory as u64) < space.least_memory {
        let least = text::size(space.least_memory);
        tracing::warn!("with less than {least} of --memory, the fill will spend most of its time on its dictionary");
    }
}

pub(super) fn target_of(config: &Config) -> anyhow::Result<(Pipeline, Arc<dyn FillTarget>)> {
    let pipeline = config.storage()?;
    let why = "a fill needs the database itself: end `storage` with `cls: postgresql`, or use ordinary workers";
    let target = pipeline.fill_target().ok_or_else(|| Usage(why.into()))?;
    Ok((pipeline, target))
}

pub(super) async fn lock(
    target: &dyn FillTarget,
    resources: &Resources,
    meter: &Meter,
) -> Result<Box<dyn Fill>, Error> {
    target.open(resources, meter).await?.ok_or_else(another_fill)
}

pub(super) fn another_fill() -> Error {
    Error::setup(
        "another `replay fill` is running on this database",
        "Let it end, or stop it first; `replay status` shows it. One whose machine has vanished counts for a minute.",
    )
}
