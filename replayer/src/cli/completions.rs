//! `replay completions SHELL`.

use std::io::Write;

use clap::Args;
use clap_complete::Shell;

#[derive(Args)]
#[command(after_help = "Example:\n  replay completions bash > ~/.local/share/bash-completion/completions/replay")]
pub(super) struct Options {
    shell: Shell,
}

pub(super) fn run(mut program: clap::Command, options: &Options) -> anyhow::Result<()> {
    // The generator panics if it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut program, "replay", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
