//! Deletes objects for a takedown, in one transaction for each call. Shared rows stay, as other objects may use them.

use async_trait::async_trait;
use futures::FutureExt;
use replay_common::Error;
use replay_model::{ObjectType, SwhidKind};
use replay_storage::{Access, Holdings, Remover, Target};
use tokio_postgres::types::Type;

use super::layouts::Layout;
use super::lookup::{by_kind, matching, tables_of};
use super::view::{View, read};
use crate::postgresql::client::{Failure, Statement};
use crate::postgresql::{Postgresql, check};

const OF_ORIGINS: &str = "origin = ANY (ARRAY(SELECT id FROM origin WHERE digest(url, 'sha1') = ANY ($1)))";

pub(in crate::postgresql) struct PostgresqlRemover(pub(in crate::postgresql) Postgresql);

/// The rows that go with the hashes of a kind, which are `$1`. A row comes before those that it points at.
fn selections(kind: SwhidKind) -> Vec<(&'static Layout, String)> {
    let dependents = match kind {
        SwhidKind::Origin => {
            [ObjectType::OriginVisitStatus, ObjectType::OriginVisit].map(|it| (it, OF_ORIGINS.to_owned())).into()
        }
        _ if kind.is_core() => {
            vec![(ObjectType::ExtId, format!("target_type = '{}' AND target = ANY ($1)", kind.name()))]
        }
        _ => Vec::new(),
    };
    let dependents = dependents.into_iter().map(|(object_type, condition)| (Layout::of(object_type), condition));
    dependents.chain(tables_of(kind).map(|(layout, hash)| (layout, format!("{hash} = ANY ($1)")))).collect()
}

fn deletions(kind: SwhidKind) -> Vec<String> {
    let mut statements = Vec::new();
    if kind == SwhidKind::Origin {
        // The flavor `default` has a foreign key here. In the other, the id would lead nowhere.
        statements.push(format!("UPDATE skipped_content SET origin = NULL WHERE {OF_ORIGINS}"));
    }
    for (layout, condition) in selections(kind) {
        let name = layout.table.shape().name;
        if let Some((parts, id)) = layout.table.parts() {
            let (parts, owner) = (parts.shape().name, parts.shape().key[0].0);
            statements.push(format!(
                "DELETE FROM {parts} WHERE {owner} = ANY (ARRAY(SELECT {id} FROM {name} WHERE {condition}))"
            ));
        }
        statements.push(format!("DELETE FROM {name} WHERE {condition}"));
    }
    statements
}

async fn holdings(view: &mut View<'_>, targets: &[Target]) -> Result<Holdings, Failure> {
    let mut holdings = Holdings::default();
    for (kind, hashes) in by_kind(targets.iter().map(|target| target.swhid)) {
        for (layout, condition) in selections(kind) {
            holdings.objects.extend(matching(view, layout, &condition, hashes.clone()).await?);
        }
        if kind == SwhidKind::Origin {
            holdings.changed = matching(view, Layout::of(ObjectType::SkippedContent), OF_ORIGINS, hashes).await?;
        }
    }
    Ok(holdings)
}

#[async_trait]
impl Remover for PostgresqlRemover {
    async fn check_removing(&self) -> Result<(), Error> {
        check::check(&self.0.pool, Access::Write).await?;
        check::check_removing(&self.0.pool).await
    }

    async fn holdings(&self, targets: &[Target]) -> Result<Holdings, Error> {
        read(&self.0.pool, |view| holdings(view, targets).boxed()).await
    }

    async fn delete(&self, targets: &[Target]) -> Result<(), Error> {
        let statements = || {
            let kinds = by_kind(targets.iter().map(|target| target.swhid)).into_iter();
            Vec::from_iter(kinds.flat_map(|(kind, hashes)| {
                deletions(kind).into_iter().map(move |sql| Statement::new(sql).bind(hashes.clone(), Type::BYTEA_ARRAY))
            }))
        };
        self.0
            .call("object_delete", |writer| {
                async move {
                    writer.transaction(statements()).await?;
                    writer.await_standbys().await
                }
                .boxed()
            })
            .await
    }

    fn leftovers(&self) -> &'static [&'static str] {
        &[
            "Names and e-mail addresses in `person`, file names in the three `directory_entry_*` tables, and branch \
             names in `snapshot_branch`. Other objects may share those rows.",
            "Edges in `object_references`, and the authorities and fetchers of metadata.",
            "The deleted rows' bytes on disk, until VACUUM lets them be overwritten, and in the write-ahead log and backups.",
        ]
    }
}
