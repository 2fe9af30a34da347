//! `replay status`: how far the group is, seen from outside it.

mod failures;
mod gather;
mod report;
mod view;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::Args;
use console::Term;
use replay_backends::{Error, ErrorKind};

use crate::cli::Common;
use crate::signals;
use gather::Gatherer;
use report::{History, Report};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(crate) struct Options {
    /// Print JSON, one line per report
    #[arg(long)]
    json: bool,

    /// Keep looking, and add rates and the time left
    #[arg(short, long)]
    watch: bool,
}

pub(super) async fn run(common: &Common, options: &Options) -> anyhow::Result<()> {
    let config = common.source.load()?;
    let mut gatherer = Gatherer::open(&config.journal(&common.types)?, &config.replayer()?).await?;
    if !options.watch {
        return Ok(print(&gatherer.gather().await?, options)?);
    }
    tokio::select! {
        result = watch(gatherer, options) => result,
        result = signals::stopped() => Ok(result?),
    }
}

async fn watch(mut gatherer: Gatherer, options: &Options) -> anyhow::Result<()> {
    let mut history = History::default();
    loop {
        match gatherer.gather().await {
            Ok(mut report) => {
                history.add(&mut report, Instant::now());
                print(&report, options)?;
            }
            Err(error) if error.downcast_ref::<Error>().is_some_and(|it| it.kind() == ErrorKind::Outage) => {
                tracing::warn!("no new report, trying again: {error:#}");
            }
            Err(error) => return Err(error),
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn print(report: &Report, options: &Options) -> io::Result<()> {
    if options.json {
        return writeln!(io::stdout(), "{}", serde_json::to_string(report)?);
    }
    let terminal = Term::stdout();
    let shown = view::render(report, "type", terminal.size().1.into());
    if options.watch && terminal.is_term() {
        terminal.clear_screen()?;
    }
    let gap = if options.watch && !terminal.is_term() { "\n" } else { "" };
    writeln!(io::stdout(), "{shown}{gap}")
}
