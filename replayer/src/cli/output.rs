//! Standard output, which may be closed early or be taken by a job's data.

use std::io::{self, Write};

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
