//! `replay status`: how far the group is, seen from outside it.

mod links;
mod view;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::Args;
use console::Term;
use replay_common::{Error, ErrorKind};
use replay_engine::journal::JournalSource;

use super::links::LinkChoice;
use crate::jobs::JobContext;
use crate::jobs::status::{FillReport, Gatherer, History, Links};
use crate::signals;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(super) struct Options {
    /// Print JSON, one line per report
    #[arg(long)]
    json: bool,

    /// Keep looking, and add rates and the time left
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    links: LinkChoice,
}

pub(super) async fn run(context: &JobContext, options: &Options) -> anyhow::Result<()> {
    let config = context.source.load()?;
    if !options.links.names.is_empty() || (config.has("mirror") && !config.has("journal_client")) {
        let mut links = Links::open(config.mirror()?.choose(&options.links.names)?, config.replayer()?.memory_limit)?;
        return show(options, async |width| {
            let reports = links.gather().await?;
            Ok(if options.json { links::as_json(&reports) } else { links::render(&reports, width) })
        })
        .await;
    }
    // A file or a storage has no group, so its fill is all that there is to show.
    if !matches!(config.journal(&context.types)?.source, JournalSource::Kafka(_))
        && let Some(target) = config.fill_target()
        && matches!(FillReport::of(&*target).await, Ok(Some(_)))
    {
        return show(options, async |_| {
            let fill = FillReport::of(&*target).await?;
            let line = || fill.as_ref().map_or("Fill: ended".to_owned(), FillReport::line);
            Ok(if options.json { serde_json::json!({"fill": fill}).to_string() } else { line() })
        })
        .await;
    }
    let mut gatherer = Gatherer::open(context, &config).await?;
    let mut history = History::default();
    show(options, async |width| {
        let mut report = gatherer.gather().await?;
        history.add(&mut report, Instant::now());
        Ok(if options.json { serde_json::to_string(&report)? } else { view::render(&report, "type", width) })
    })
    .await
}

/// `report` gives the next text, for a terminal of that width.
async fn show(options: &Options, mut report: impl AsyncFnMut(usize) -> anyhow::Result<String>) -> anyhow::Result<()> {
    let mut print_next = async || anyhow::Ok(print(&report(Term::stdout().size().1.into()).await?, options)?);
    if !options.watch {
        return print_next().await;
    }
    tokio::select! {
        result = watch(print_next) => result,
        result = signals::stopped() => Ok(result?),
    }
}

async fn watch(mut print_next: impl AsyncFnMut() -> anyhow::Result<()>) -> anyhow::Result<()> {
    loop {
        match print_next().await {
            Err(error) if error.downcast_ref::<Error>().is_some_and(|it| it.kind() == ErrorKind::Outage) => {
                tracing::warn!("no new report, trying again: {error:#}");
            }
            result => result?,
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn print(shown: &str, options: &Options) -> io::Result<()> {
    let (terminal, replaces_the_last) = (Term::stdout(), options.watch && !options.json);
    if replaces_the_last && terminal.is_term() {
        // Line by line, as clearing the screen would push each frame into the scrollback.
        terminal.move_cursor_to(0, 0)?;
        shown.lines().try_for_each(|line| terminal.clear_line().and_then(|()| terminal.write_line(line)))?;
        return terminal.clear_to_end_of_screen();
    }
    let gap = if replaces_the_last { "\n" } else { "" };
    writeln!(io::stdout(), "{shown}{gap}")
}
