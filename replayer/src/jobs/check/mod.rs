//! Whether a worker would run on a config.

mod files;
mod findings;
mod links;
mod servers;
mod settings;
mod takedowns;

use std::fmt::Display;

pub(crate) use findings::{Finding, Settings, Verdict};
use futures::future::{OptionFuture, join_all, try_join_all};
use replay_engine::journal::{JournalConfig, JournalSource};
use replay_mirror::Link;
use replay_storage::{Access, Pipeline};

use super::{blocking, contents, loss_check};
use crate::config::{Config, ReplayerConfig};
use crate::jobs::JobContext;

/// The sections that could be read. A mistake in one does not keep the others from being tried.
pub(crate) struct ConfigCheck {
    storage: Option<Pipeline>,
    journal: Option<JournalConfig>,
    replayer: Option<ReplayerConfig>,
    links: Option<Vec<Link>>,
    files: Vec<files::Section>,
    /// False for a file that only mirrors.
    replays: bool,
}

impl ConfigCheck {
    /// Also returns the mistakes. `links` are names, and none means all.
    pub(crate) fn read(config: &Config, context: &JobContext, links: &[String]) -> (Self, Vec<Finding>) {
        let mut mistakes = Vec::new();
        let problems = &mut mistakes;
        let mirrors = config.has("mirror") || !links.is_empty();
        let replays = !mirrors || config.has("journal_client") || config.has("storage");
        let chosen_links = || anyhow::Ok(config.mirror()?.choose(links)?);
        let has_source = config.is_for_files() || (config.has_files() && config.has("objstorage"));
        let source = has_source.then(|| config.file_source().map(|it| ("objstorage", Access::Read, it)));
        let destination =
            config.has_files().then(|| config.file_destination().map(|it| ("objstorage_dst", Access::Write, it)));
        let sections = Self {
            journal: replays.then(|| noting(config.journal(&context.types), problems)).flatten(),
            storage: (replays && !config.is_for_files()).then(|| noting(config.storage(), problems)).flatten(),
            replayer: noting(config.replayer(), problems),
            links: mirrors.then(|| noting(chosen_links(), problems)).flatten(),
            files: [source, destination]
                .into_iter()
                .flatten()
                .filter_map(|section| noting(section, problems))
                .collect(),
            replays,
        };
        if let (Some(journal), Some(replayer)) = (&sections.journal, &sections.replayer) {
            noting(context.decoder(journal, replayer), problems);
        }
        (sections, mistakes)
    }

    pub(crate) fn settings(&self) -> Vec<Settings> {
        let defaults = ReplayerConfig::default();
        let replayer = self.replayer.as_ref().unwrap_or(&defaults);
        let check_ids = replayer.validate.or(self.journal.as_ref().map(|journal| journal.privileged));
        let concurrency = self.storage.as_ref().map(|storage| replayer.concurrency(storage));
        let concurrency = concurrency.or((!self.files.is_empty()).then(|| replayer.concurrency_or(contents::BATCHES)));
        let sections = [
            self.journal.as_ref().map(|journal| settings::of_journal(journal, replayer)),
            self.storage.as_ref().map(settings::of_storage),
            self.replayer
                .as_ref()
                .filter(|_| self.replays)
                .map(|replayer| settings::of_replayer(replayer, concurrency, check_ids, !self.files.is_empty())),
            self.links.as_deref().map(links::settings),
        ];
        sections.into_iter().flatten().chain(self.files.iter().map(files::settings)).collect()
    }

    pub(crate) async fn try_servers(self, config: &Config, context: &JobContext) -> anyhow::Result<Vec<Finding>> {
        // Whatever keeps this from being made is among the other findings.
        let loss_check = loss_check::of_config(context, config).ok().flatten();
        let Self { storage, journal, replayer, links, files, replays } = self;
        let for_journal = replayer.clone().unwrap_or_default();
        let for_files = for_journal.clone();
        let of_files = join_all(files.iter().map(|section| files::try_out(section, &for_files)));
        let memory_limit = for_journal.memory_limit;
        let try_link = |link| blocking(move || Ok(links::try_out(link, memory_limit)));
        let links = links.unwrap_or_default();
        let kafka = journal
            .as_ref()
            .and_then(|it| if let JournalSource::Kafka(it) = &it.source { Some(it.clone()) } else { None });
        let of_takedowns =
            OptionFuture::from(replayer.as_ref().filter(|_| replays).map(|it| takedowns::try_out(it, kafka)));
        let (files, takedowns, journal, storage, redis, registries, links) = tokio::join!(
            of_files,
            of_takedowns,
            blocking(move || Ok(journal.map(|journal| servers::journal(&journal, &for_journal, loss_check)))),
            OptionFuture::from(storage.as_ref().map(servers::storage)),
            OptionFuture::from(replayer.as_ref().filter(|_| replays).map(servers::redis)),
            links::try_registries(&links),
            try_join_all(links.iter().cloned().map(try_link)),
        );
        let storage_has_failed =
            storage.iter().flatten().any(|it| it.subject == "storage" && it.verdict != Verdict::Ok);
        let mut journal = journal?;
        journal.iter_mut().filter(|_| storage_has_failed).for_each(|it| it.retain(|it| it.subject != servers::LOSS));
        let findings =
            journal.into_iter().chain(storage).chain(files).chain(links?).flatten().chain(registries).chain(redis);
        Ok(findings.chain(takedowns.transpose()?.into_iter().flatten()).collect())
    }
}

fn noting<T>(read: Result<T, impl Display>, problems: &mut Vec<Finding>) -> Option<T> {
    let problem = match read {
        Ok(value) => return Some(value),
        Err(error) => Finding::new("config", Verdict::Problem, format!("{error:#}")),
    };
    // Several sections read `replayer`, and meet the same mistake there.
    if !problems.contains(&problem) {
        problems.push(problem);
    }
    None
}
