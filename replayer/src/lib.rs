//! The `replay` program. Its interface is the command line; `docs/architecture.md` is the map of these modules.

mod cli;
mod commands;
mod config;
mod engine;
mod exit;
mod failures;
mod journal;
mod kafka;
mod loss;
mod mirror;
mod pipeline;
mod schemas;
mod signals;
#[cfg(test)]
mod simulation;
mod storm;
mod telemetry;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = cli::Cli::of_this_process();
    telemetry::logging::start(&cli.logging);
    let _sentry = telemetry::sentry::start(&cli.sentry);
    exit::report(run(cli))
}

fn run(cli: cli::Cli) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(commands::run(cli));
    // A thread may be blocked on a server that is gone, or on standard input.
    runtime.shutdown_background();
    result
}

/// A panic elsewhere ends the run anyway, so a poisoned lock need not cause a second one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
