//! Standard output, which may be closed early or be taken by a job's data.

use std::io::{self, Write};

use replay_engine::batches::Ending;

use crate::jobs::worker::Outcome;
use crate::telemetry;

/// Prints for a command whose work and exit code count even if nobody reads on, as behind `head`.
pub(super) fn say(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Where a job's summary goes.
pub(super) fn for_summary(stdout_is_taken: bool) -> Box<dyn Write> {
    if stdout_is_taken { Box::new(io::stderr()) } else { Box::new(io::stdout()) }
}

/// Prints a worker's summary. It has none if a signal came while it started.
pub(super) fn conclude(outcome: Option<Outcome>) -> anyhow::Result<()> {
    let Some(outcome) = outcome else { return Ok(()) };
    let mut out = for_summary(outcome.stdout_is_taken);
    let printed = writeln!(out, "{}", outcome.summary);
    if outcome.ending? == Ending::Finished {
        printed.and(writeln!(out, "Done."))?;
    }
    Ok(())
}

/// Prints at once, while a job shows its progress.
pub(super) fn above_bars(text: &str) -> io::Result<()> {
    telemetry::above_bars(|| write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush()))
}
