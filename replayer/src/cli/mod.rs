//! The command line: a module per command, which parses its flags, calls a [job](crate::jobs) and prints the result.

mod arguments;
mod check;
mod completions;
mod contents;
mod dump;
mod errors;
mod fill;
mod json_list;
mod links;
mod mirror;
mod offsets;
mod output;
mod publish;
mod replay;
mod scan_range;
mod schemas;
mod show;
mod status;
mod takedowns;
mod time;
mod values;
mod verify;

pub(crate) use arguments::Cli;
use arguments::Command;
use clap::CommandFactory;
use replay_storage::Registry;

pub(crate) async fn run(cli: Cli, registry: Registry) -> anyhow::Result<()> {
    let context = &cli.common.into_context(registry);
    context.source.warn_of_misplaced_options();
    match cli.command {
        None => replay::run(context, cli.replay).await,
        Some(Command::Check(options)) => check::run(context, &options).await,
        Some(Command::Contents(options)) => contents::run(context, options, cli.replay).await,
        Some(Command::Fill(options)) => fill::run(context, options).await,
        Some(Command::Status(options)) => status::run(context, &options).await,
        Some(Command::Offsets(options)) => offsets::run(context, options).await,
        Some(Command::Mirror(options)) => mirror::run(context, &options).await,
        Some(Command::Schemas(options)) => schemas::run(context, options).await,
        Some(Command::Errors(options)) => errors::run(context, options).await,
        Some(Command::Verify(options)) => verify::run(context, options).await,
        Some(Command::Show(options)) => show::run(context, options).await,
        Some(Command::Takedowns(options)) => takedowns::run(context, options).await,
        Some(Command::Dump(options)) => dump::run(context, options).await,
        Some(Command::Publish(options)) => publish::run(context, options).await,
        Some(Command::Completions(options)) => completions::run(Cli::command(), &options),
    }
}
