//! One module per command. Each only wires the other parts together, and prints.

mod check;
mod completions;
mod dump;
mod errors;
mod job;
mod journal_group;
mod json_list;
mod loss_check;
mod mirror;
mod offsets;
mod publish;
mod replay;
mod schemas;
mod status;
mod verify;

use std::io::{self, Write};

use clap::Subcommand;

use crate::cli::Cli;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the settings in effect, and try every server
    Check(check::Options),
    /// Show the lag, members and failures of the group, or of each mirror link
    Status(status::Options),
    /// Show, export, import or move the group's offsets
    Offsets(offsets::Options),
    /// Copy topics and group offsets from one Kafka cluster to another
    Mirror(mirror::Options),
    /// Take a mirror link's schemas along: proxy, export, import
    Schemas(schemas::Options),
    /// Count, read, retry or delete the records of failures
    Errors(errors::Options),
    /// Check that the storage has every object of the journal
    Verify(verify::Options),
    /// Copy the journal into a stream file
    Dump(dump::Options),
    /// Write a stream file to the journal's topics
    Publish(publish::Options),
    /// Print the completions for a shell
    Completions(completions::Options),
}

pub(crate) async fn run(cli: Cli) -> anyhow::Result<()> {
    cli.common.source.warn_of_misplaced_options();
    let Some(command) = cli.command else {
        return replay::run(&cli.common, cli.stop_after_objects, cli.check_config, cli.wait_for_topics).await;
    };
    match command {
        Command::Check(options) => check::run(&cli.common, &options).await,
        Command::Status(options) => status::run(&cli.common, &options).await,
        Command::Offsets(options) => offsets::run(&cli.common, options).await,
        Command::Mirror(options) => mirror::run(&cli.common, &options).await,
        Command::Schemas(options) => schemas::run(&cli.common, options).await,
        Command::Errors(options) => errors::run(&cli.common, options).await,
        Command::Verify(options) => verify::run(&cli.common, options).await,
        Command::Dump(options) => dump::run(&cli.common, options).await,
        Command::Publish(options) => publish::run(&cli.common, options).await,
        Command::Completions(options) => completions::run(&options),
    }
}

/// Runs blocking calls, such as librdkafka's, aside from the runtime.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Prints for a command whose work and exit code count even if nobody reads on, as behind `head`.
fn say(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
