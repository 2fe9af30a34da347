//! Edges of the object graph, which go into a table per week.

use chrono::{Local, NaiveDate};
use replay_common::Error;
use replay_model::Reference;

use super::cluster::{self, Cluster};
use super::row::Row;
use super::statements::Statements;
use super::tables::{REFERENCES, qualified};

pub(super) async fn add(cluster: &Cluster, edges: &[Reference]) -> Result<(), Error> {
    if edges.is_empty() {
        return Ok(());
    }
    let insert = todays_insert(cluster).await?;
    let mut edges = edges.to_vec();
    edges.sort_unstable();
    edges.dedup();
    cluster.write(&insert, &mut edges.into_iter().map(|edge| vec![row(edge)]), cluster.consistency, None).await
}

fn row(Reference { source, target }: Reference) -> Row {
    Row::new(&REFERENCES).with(target.kind.tag()).with(target.id).with(source.kind.tag()).with(source.id)
}

pub(super) async fn todays_insert(cluster: &Cluster) -> Result<Statements, Error> {
    let today = Local::now().date_naive();
    let mut known = cluster.open_week.0.lock().await;
    if let Some((_, insert)) = known.as_ref().filter(|(day, _)| *day == today) {
        return Ok(insert.clone());
    }
    let list = qualified(&cluster.keyspace, "object_references_table");
    let select = cluster.prepare(format!("SELECT name, start, end FROM {list} WHERE pk = 0")).await?;
    let reply = cluster.read(&select, (), None).await?;
    let weeks = cluster::rows::<(String, NaiveDate, NaiveDate)>(&reply)?;
    let (table, ..) = weeks.into_iter().find(|(_, start, end)| (*start..*end).contains(&today)).ok_or_else(|| {
        Error::setup(
            format!("Cassandra's keyspace {} has no object_references partition for {today}", cluster.keyspace),
            format!(
                "Run `swh --config-file FILE storage create-object-reference-partitions {today} END`, \
                 with END some weeks ahead."
            ),
        )
    })?;
    let insert = cluster.prepare(REFERENCES.insert(&qualified(&cluster.keyspace, &table))).await?;
    let insert = Statements([(REFERENCES.name, insert)].into_iter().collect());
    *known = Some((today, insert.clone()));
    Ok(insert)
}
