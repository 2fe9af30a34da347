//! What a link does with its schemas: serve, export, import.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Context;
use replay_common::Usage;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::import::Import;
use super::{Catalog, Client, Plan, Subjects, archive, proxy, reading};
use crate::config::{ClusterConfig, Link, Registry, Schemas};

/// Whether it answers as a schema registry, and takes the credentials.
pub async fn check(registry: &Registry) -> anyhow::Result<()> {
    Client::new(registry)?.check().await
}

/// Serves the source's registry under the target's names, until `stop`.
pub async fn serve(link: Link, address: SocketAddr, stop: CancellationToken) -> anyhow::Result<()> {
    if link.schemas == Schemas::Inactive {
        return Err(
            Usage(format!("the link {link} serves no schemas; set its `schemas` to proxied or read-only")).into()
        );
    }
    let url = registry(&link.source)?.url.clone();

    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("serving the schemas of {link} from {url} on http://{}", listener.local_addr()?);
    proxy::serve(listener, link, url, stop).await
}

/// Saves the link's subjects from the source's registry. Returns how many, in words.
pub async fn export(link: &Link, file: &Path) -> anyhow::Result<String> {
    let is_selected = |name: &str| Subjects(link).on_target(name).is_some();
    let catalog = reading::catalog(&Client::new(registry(&link.source)?)?, is_selected).await?;
    // The file keeps the source's names, but must be one that this link can import.
    select(link, &catalog).context("the source's registry")?;
    archive::save(&catalog, file).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(size(&catalog))
}

/// Adds an export to the target's registry. Returns what that takes, and how much the export holds, in words.
pub async fn import(link: &Link, file: &Path, dry_run: bool) -> anyhow::Result<(Plan, String)> {
    let target = Client::new(registry(&link.target)?)?;
    let wanted = archive::load(file).and_then(|catalog| select(link, &catalog));
    let wanted = wanted.with_context(|| format!("cannot import {}", file.display()))?;
    let import = Import::compare(&target, &wanted).await.context("nothing was imported")?;
    if !dry_run {
        import.run().await?;
    }
    Ok((import.plan, size(&wanted)))
}

fn registry(cluster: &ClusterConfig) -> Result<&Registry, Usage> {
    let missing =
        || Usage(format!("set `mirror.clusters.{}.registry` to the URL of its schema registry", cluster.alias));
    cluster.registry.as_ref().ok_or_else(missing)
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
