//! How a command's result becomes its last words and its exit code.

use std::process::ExitCode;

use replay_common::Usage;
use replay_common::settings::ConfigError;

pub(crate) fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // Whoever read our output, such as `head`, has seen enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let remedy = error.downcast_ref::<replay_common::Error>().and_then(replay_common::Error::remedy);
    tracing::error!(remedy, "{error:#}");
    if error.is::<Usage>() || error.is::<ConfigError>() { ExitCode::from(2) } else { ExitCode::FAILURE }
}
