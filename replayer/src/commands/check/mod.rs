//! `replay check`: would a worker run on this config?

mod findings;
mod servers;
mod settings;

use std::fmt::Display;

use clap::Args;
use futures::future::OptionFuture;
use replay_backends::StorageConfig;

use super::{blocking, say};
use crate::cli::Common;
use crate::config::{Config, JournalConfig, ReplayerConfig};
use crate::exit::Usage;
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
}

pub(super) async fn run(common: &Common, options: &Options) -> anyhow::Result<()> {
    let mut findings = Vec::new();
    let sections = Sections::read(&common.source.load()?, common, &mut findings);
    let config_is_wrong = !findings.is_empty();
    if !config_is_wrong {
        findings.push(Finding::new("config", Verdict::Ok, "every key is understood"));
    }
    let settings = sections.settings();
    if !options.json {
        say(&settings.iter().map(Settings::render).collect::<String>())?;
    }
    if !options.offline {
        findings.extend(sections.try_servers().await?);
    }

    let problems = findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count() as u64;
    if options.json {
        say(&format!("{}\n", serde_json::json!({"problems": problems, "findings": findings, "settings": settings})))?;
    } else {
        say(&findings.iter().map(Finding::render).collect::<String>())?;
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
}

impl Sections {
    fn read(config: &Config, common: &Common, problems: &mut Vec<Finding>) -> Self {
        let sections = Self {
            journal: noting(config.journal(&common.types), problems),
            storage: noting(config.storage(), problems),
            replayer: noting(config.replayer(), problems),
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
        let sections = [
            self.journal.as_ref().map(|journal| settings::of_journal(journal, replayer)),
            self.storage.as_ref().map(settings::of_storage),
            self.replayer.as_ref().map(|replayer| settings::of_replayer(replayer, check_ids)),
        ];
        sections.into_iter().flatten().collect()
    }

    async fn try_servers(self) -> anyhow::Result<Vec<Finding>> {
        let Self { storage, journal, replayer } = self;
        let for_journal = replayer.clone().unwrap_or_default();
        let (journal, storage, redis) = tokio::join!(
            blocking(move || Ok(journal.map(|journal| servers::journal(&journal, &for_journal)))),
            OptionFuture::from(storage.as_ref().map(servers::storage)),
            OptionFuture::from(replayer.as_ref().map(servers::redis)),
        );
        Ok(journal?.into_iter().chain(storage).flatten().chain(redis).collect())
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
