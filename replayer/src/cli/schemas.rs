//! `replay schemas proxy|export|import`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use replay_common::text::terminal_safe;
use replay_mirror::schemas::{self, Plan};

use super::links::LinkChoice;
use crate::jobs::JobContext;
use crate::signals;

const EXAMPLES: &str = "\
Examples:
  replay -C mirror.yml schemas proxy --listen 127.0.0.1:8081
  replay -C mirror.yml schemas export -o schemas.zip
  replay -C mirror.yml schemas import schemas.zip --dry-run";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Serve the source's registry under the target's names
    Proxy {
        /// The IP address and port to serve on
        #[arg(long, value_name = "ADDRESS")]
        listen: SocketAddr,
        #[command(flatten)]
        link: LinkChoice,
    },
    /// Save the link's subjects from the source's registry
    Export {
        /// The zip file to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        link: LinkChoice,
    },
    /// Add an export to the target's registry, with the same ids
    Import {
        /// A zip from `schemas export` or from Apicurio, of at most 256 MiB unpacked
        file: PathBuf,
        /// Compare and print the plan, but write nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        link: LinkChoice,
    },
}

pub(super) async fn run(context: &JobContext, options: Options) -> anyhow::Result<()> {
    let (Action::Proxy { link, .. } | Action::Export { link, .. } | Action::Import { link, .. }) = &options.action;
    let link = context.source.load()?.mirror()?.choose_one(&link.names)?;
    match options.action {
        Action::Proxy { listen, .. } => schemas::serve(link, listen, signals::stop_token()?).await,
        Action::Export { output, .. } => {
            let size = schemas::export(&link, &output).await?;
            Ok(writeln!(io::stdout(), "Exported {size} to {}.", output.display())?)
        }
        Action::Import { file, dry_run, .. } => {
            let (plan, size) = schemas::import(&link, &file, dry_run).await?;
            print(&plan)?;
            if dry_run {
                return Ok(writeln!(io::stdout(), "Nothing was written: this is a dry run.")?);
            }
            Ok(writeln!(io::stdout(), "The target holds all {size}, read back.")?)
        }
    }
}

fn print(plan: &Plan) -> io::Result<()> {
    let mut changes: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (subject, number) in &plan.versions {
        changes.entry(subject).or_default().push(format!("version {number}"));
    }
    for (subject, level) in &plan.rules {
        changes.entry(subject).or_default().push(format!("compatibility {level}"));
    }
    let mut stdout = io::stdout().lock();
    if *plan == Plan::default() {
        writeln!(stdout, "There is nothing to add.")?;
    }
    if let Some(level) = &plan.global_rule {
        writeln!(stdout, "The whole registry: compatibility {level}")?;
    }
    changes.iter().try_for_each(|(subject, what)| writeln!(stdout, "{}: {}", terminal_safe(subject), what.join(", ")))
}
