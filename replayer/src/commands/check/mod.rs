//! `replay check`: would a worker run on this config?

mod findings;
mod links;
mod servers;
mod settings;

use std::fmt::Display;

use clap::Args;
use futures::future::{OptionFuture, try_join_all};
use replay_backends::StorageConfig;

use super::{blocking, loss_check, say};
use crate::cli::Common;
use crate::config::{Config, JournalConfig, ReplayerConfig};
use crate::exit::Usage;
use crate::loss::LossCheck;
use crate::mirror::{Link, LinkChoice};
use crate::telemetry::text::plural;
use findings::{Finding, Settings, Verdict};

#[derive(Args)]
#[command(after_help = "Exit codes: 0 no problem, 1 a problem with a server, 2 a problem in the config.")]
pub(crate) struct Options {
    /// Check only the config, and contact no server
    #[arg(long)]
    offline: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    links: LinkChoice,
}

pub(super) async fn run(common: &Common, options: &Options) -> anyhow::Result<()> {
    let mut findings = Vec::new();
    let config = common.source.load()?;
    let sections = Sections::read(&config, common, &options.links, &mut findings);
    let config_is_wrong = !findings.is_empty();
    if !config_is_wrong {
        findings.push(Finding::new("config", Verdict::Ok, "every key is understood"));
    }
    let settings = sections.settings();
    let width = console::Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
    if !options.json {
        say(&settings.iter().map(|section| section.render(width)).collect::<String>())?;
    }
    if !options.offline {
        // Whatever keeps this from being made is among the other findings.
        let loss_check = loss_check::of_config(common, &config).ok().flatten();
        findings.extend(sections.try_servers(loss_check).await?);
    }

    let problems = findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count() as u64;
    if options.json {
        say(&format!("{}\n", serde_json::json!({"problems": problems, "findings": findings, "settings": settings})))?;
    } else {
        say(&findings.iter().map(|finding| finding.render(width)).collect::<String>())?;
    }
    let verdict = format!("found {}", plural(problems, "problem"));
    match problems {
        0 => Ok(()),
        _ if config_is_wrong => Err(Usage(verdict).into()),
        _ => Err(anyhow::anyhow!(verdict)),
    }
}

/// Those that could be read. A mistake in one does not keep the others from being tried.
struct Sections {
    storage: Option<StorageConfig>,
    journal: Option<JournalConfig>,
    replayer: Option<ReplayerConfig>,
    links: Option<Vec<Link>>,
    /// False for a file that only mirrors.
    replays: bool,
}

impl Sections {
    fn read(config: &Config, common: &Common, links: &LinkChoice, problems: &mut Vec<Finding>) -> Self {
        let mirrors = config.has("mirror") || links.is_made();
        let replays = !mirrors || config.has("journal_client") || config.has("storage");
        let chosen_links = || anyhow::Ok(links.among(config.section("mirror")?)?);
        let sections = Self {
            journal: replays.then(|| noting(config.journal(&common.types), problems)).flatten(),
            storage: replays.then(|| noting(config.storage(), problems)).flatten(),
            replayer: noting(config.replayer(), problems),
            links: mirrors.then(|| noting(chosen_links(), problems)).flatten(),
            replays,
        };
        if let (Some(journal), Some(replayer)) = (&sections.journal, &sections.replayer) {
            noting(super::replay::judge(common, journal, replayer), problems);
        }
        sections
    }

    fn settings(&self) -> Vec<Settings> {
        let defaults = ReplayerConfig::default();
        let replayer = self.replayer.as_ref().unwrap_or(&defaults);
        let check_ids = replayer.validate.or(self.journal.as_ref().map(|journal| journal.privileged));
        let concurrency = self.storage.as_ref().map(|storage| replayer.concurrency(storage));
        let sections = [
            self.journal.as_ref().map(|journal| settings::of_journal(journal, replayer)),
            self.storage.as_ref().map(settings::of_storage),
            self.replayer
                .as_ref()
                .filter(|_| self.replays)
                .map(|replayer| settings::of_replayer(replayer, concurrency, check_ids)),
            self.links.as_deref().map(links::settings),
        ];
        sections.into_iter().flatten().collect()
    }

    async fn try_servers(self, loss_check: Option<LossCheck>) -> anyhow::Result<Vec<Finding>> {
        let Self { storage, journal, replayer, links, replays } = self;
        let for_journal = replayer.clone().unwrap_or_default();
        let memory_limit = for_journal.memory_limit;
        let try_link = |link| blocking(move || Ok(links::try_out(link, memory_limit)));
        let links = links.unwrap_or_default();
        let (journal, storage, redis, registries, links) = tokio::join!(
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
        Ok(journal.into_iter().chain(storage).chain(links?).flatten().chain(registries).chain(redis).collect())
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
