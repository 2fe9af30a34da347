//! One module per command. Each only wires the other parts together, and prints.

mod completions;
mod replay;

use clap::Subcommand;

use crate::cli::Cli;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the completions for a shell
    Completions(completions::Options),
}

pub(crate) async fn run(cli: Cli) -> anyhow::Result<()> {
    let Some(command) = cli.command else {
        return replay::run(&cli.common, cli.stop_after_objects, cli.check_config).await;
    };
    match command {
        Command::Completions(options) => completions::run(&options),
    }
}

/// Runs blocking calls, such as librdkafka's, aside from the runtime.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
