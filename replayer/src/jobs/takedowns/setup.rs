//! What the takedown commands share.

use std::sync::Arc;

use chrono::Utc;
use replay_common::{Error, Outages, Usage};
use replay_engine::journal::JournalSource;
use replay_storage::{Access, Reader, RetryingReader};

use super::storages::storages_of;
use crate::config::{Config, ReplayerConfig};
use crate::jobs::JobContext;
use crate::takedowns::{Decision, Graph, History, Notifications, Register, SERVER, Storages};

pub(super) const STORAGE: &str = "the storage";

pub(super) struct Setup {
    pub config: Config,
    pub replayer: ReplayerConfig,
    pub register: Arc<Register>,
    pub outages: Outages,
}

impl Setup {
    pub(super) fn read(context: &JobContext) -> anyhow::Result<Self> {
        let config = context.source.load()?;
        let replayer = config.replayer()?;
        let none = || Usage("the config has no `replayer.takedowns`, which names the Redis of the register".into());
        Ok(Self { register: replayer.register().ok_or_else(none)?, config, replayer, outages: Outages::default() })
    }

    /// For a command that would take a wrong address for an empty register.
    pub(super) async fn require_register(&self) -> Result<(), Error> {
        if self.register.exists().await? {
            return Ok(());
        }
        Err(Error::setup(
            format!("Redis at {} has no takedown register", self.register.config.redis),
            "Check `replayer.takedowns`. A worker or `replay takedowns scan` makes a new register.",
        ))
    }

    /// `None` without a topic, or without brokers to read it from.
    pub(super) fn notifications(&self) -> anyhow::Result<Option<Notifications>> {
        if self.register.config.notifications.is_none() || !self.config.has("journal_client") {
            return Ok(None);
        }
        let JournalSource::Kafka(kafka) = self.config.journal(&[])?.source else { return Ok(None) };
        Ok(Notifications::new(&self.register, &kafka, self.replayer.memory_limit))
    }

    /// Decisions must not wait for Kafka, so this only warns. It gives the problem.
    pub(super) async fn read_new_notifications(&self) -> anyhow::Result<Option<String>> {
        let Some(notifications) = self.notifications()? else { return Ok(None) };
        let problem = notifications.read(false).await.err();
        problem
            .as_ref()
            .inspect(|error| tracing::warn!(remedy = error.remedy(), "some removals may not be known: {error}"));
        Ok(problem.map(|error| error.to_string()))
    }

    /// Returns once the graph's storage has answered. Its later outages are waited out.
    pub(super) async fn storages(&self) -> anyhow::Result<Storages> {
        let mut storages = storages_of(&self.config, &self.replayer)?;
        if let Graph::Readable(inner) = &storages.graph {
            let (deadline, outages) = (self.replayer.deadlines.call, self.outages.clone());
            let reader = RetryingReader { inner: inner.clone(), server: STORAGE, deadline, outages };
            reader.check(Access::Read).await?;
            storages.graph = Graph::Readable(Arc::new(reader));
        }
        Ok(storages)
    }

    /// Waits out outages. A refusal is final, as there is no other object to blame for it.
    pub(super) async fn retry<T, F>(&self, server: &str, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.outages.retry_unless_refused(server, call).await.flatten()
    }

    /// Each with the URL of an origin, if the register may lack it.
    pub(super) async fn decide<'a>(
        &self,
        decision: Decision,
        objects: impl Iterator<Item = (&'a History, Option<String>)>,
    ) -> Result<(), Error> {
        let now = Utc::now().timestamp_millis();
        let facts = Vec::from_iter(objects.map(|(it, url)| (it.subject.clone(), it.decide(decision, now, url))));
        self.outages.retry(SERVER, || self.register.add(&facts)).await
    }
}
