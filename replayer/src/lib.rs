//! The `replay` program. To give it a backend or a layer of your own, write a `main` that calls [`run`]:
//!
//! ```no_run
//! # use replay_storage::Memory as MyBackend;
//! fn main() -> std::process::ExitCode {
//!     replay::run(replay::registry().with_backend::<MyBackend>("mine"))
//! }
//! ```

mod cli;
mod config;
mod exit;
mod failures;
mod jobs;
mod redis_client;
mod signals;
mod takedowns;
mod telemetry;

use std::process::ExitCode;

pub use replay_backends::registry;
use replay_storage::Registry;

/// Runs the command that the process's arguments name, with the built-in backends and layers.
pub fn main() -> ExitCode {
    run(registry())
}

/// Runs the command that the process's arguments name, with the backends and layers of `registry`.
pub fn run(registry: Registry) -> ExitCode {
    // If librdkafka starts OpenSSL first, OpenSSL frees its state at exit, while the clients' threads still use it.
    openssl::init();
    let cli = cli::Cli::of_this_process();
    telemetry::logging::start(&cli.logging, &Vec::from_iter(registry.crates()));
    let _sentry = telemetry::sentry::start(&cli.sentry);
    exit::report(run_command(cli, registry))
}

fn run_command(cli: cli::Cli, registry: Registry) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(cli::run(cli, registry));
    // A thread may be blocked on a server that is gone, or on standard input.
    runtime.shutdown_background();
    result
}
