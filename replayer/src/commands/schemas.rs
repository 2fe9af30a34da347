//! `replay schemas proxy|export|import`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, Subcommand};
use tokio::net::TcpListener;

use crate::cli::Common;
use crate::exit::Usage;
use crate::mirror::{Link, LinkChoice, Registry, Schemas, Site};
use crate::schemas::import::Import;
use crate::schemas::{Catalog, Client, Plan, Subjects, archive, proxy};
use crate::signals;
use crate::telemetry::text::harmless;

const EXAMPLES: &str = "\
Examples:
  replay -C mirror.yml schemas proxy --listen 127.0.0.1:8081
  replay -C mirror.yml schemas export -o schemas.zip
  replay -C mirror.yml schemas import schemas.zip --dry-run";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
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

pub(super) async fn run(common: &Common, options: Options) -> anyhow::Result<()> {
    let (Action::Proxy { link, .. } | Action::Export { link, .. } | Action::Import { link, .. }) = &options.action;
    let link = link.one_of(common.source.load()?.section("mirror")?)?;
    match options.action {
        Action::Proxy { listen, .. } => serve(link, listen).await,
        Action::Export { output, .. } => export(&link, &output).await,
        Action::Import { file, dry_run, .. } => import(&link, &file, dry_run).await,
    }
}

async fn serve(link: Link, address: SocketAddr) -> anyhow::Result<()> {
    if link.schemas == Schemas::Inactive {
        return Err(
            Usage(format!("the link {link} serves no schemas; set its `schemas` to proxied or read-only")).into()
        );
    }
    let url = registry(&link.source)?.url.clone();
    let stop = signals::stop_token()?;
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("serving the schemas of {link} from {url} on http://{}", listener.local_addr()?);
    proxy::serve(listener, link, url, stop).await
}

async fn export(link: &Link, file: &Path) -> anyhow::Result<()> {
    let is_selected = |name: &str| Subjects(link).on_target(name).is_some();
    let catalog = Client::new(registry(&link.source)?)?.catalog(is_selected).await?;
    // The file keeps the source's names, but must be one that this link can import.
    select(link, &catalog).context("the source's registry")?;
    archive::save(&catalog, file).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(writeln!(io::stdout(), "Exported {} to {}.", size(&catalog), file.display())?)
}

async fn import(link: &Link, file: &Path, dry_run: bool) -> anyhow::Result<()> {
    let target = Client::new(registry(&link.target)?)?;
    let wanted = archive::load(file).and_then(|catalog| select(link, &catalog));
    let wanted = wanted.with_context(|| format!("cannot import {}", file.display()))?;
    let import = Import::compare(&target, &wanted).await.context("nothing was imported")?;
    let outcome = if dry_run {
        "Nothing was written: this is a dry run.".to_owned()
    } else {
        import.run().await?;
        format!("The target holds all {}, read back.", size(&wanted))
    };
    // Only now, as a closed pipe ends the command quietly.
    print(&import.plan)?;
    Ok(writeln!(io::stdout(), "{outcome}")?)
}

fn registry(site: &Site) -> Result<&Registry, Usage> {
    let missing = || Usage(format!("set `mirror.clusters.{}.registry` to the URL of its schema registry", site.alias));
    site.registry.as_ref().ok_or_else(missing)
}

fn select(link: &Link, catalog: &Catalog) -> anyhow::Result<Catalog> {
    let selected = catalog.select(|name| Subjects(link).on_target(name))?;
    anyhow::ensure!(
        selected.subject_count() > 0,
        "the link {link} selects none of its subjects; check the link's `topics` and `subjects`"
    );
    Ok(selected)
}

fn size(catalog: &Catalog) -> String {
    let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    format!("{} of {}", counted(catalog.version_count(), "version"), counted(catalog.subject_count(), "subject"))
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
    changes.iter().try_for_each(|(subject, what)| writeln!(stdout, "{}: {}", harmless(subject), what.join(", ")))
}
