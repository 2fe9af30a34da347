//! `replay completions SHELL`.

use std::io::Write;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::cli::Cli;

#[derive(Args)]
#[command(after_help = "Example:\n  replay completions bash > ~/.local/share/bash-completion/completions/replay")]
pub(crate) struct Options {
    shell: Shell,
}

pub(super) fn run(options: &Options) -> anyhow::Result<()> {
    // The generator panics if it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Cli::command(), "replay", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
