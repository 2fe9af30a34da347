//! Checks the keyspace's migrations and the role's rights. Connecting has already checked the tables and columns.

use replay_common::Error;
use replay_common::text::printable;
use replay_storage::Access;
use scylla::value::Unset;

use super::cluster::{self, Cluster};
use super::errors::CREATE_THE_SCHEMA;
use super::lookup;
use super::row::Row;
use super::tables::{DIRECTORY, qualified};

const FIRST_MIGRATION: &str = "2024-12-12_init";
/// The release of swh.storage whose keyspace we know.
const KNOWN_VERSION: [u64; 3] = [4, 3, 0];

/// Its id, the oldest release that can read the keyspace after it, and its status.
type Migration<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

pub(super) async fn check(cluster: &Cluster, access: Access) -> Result<(), Error> {
    let table = qualified(&cluster.keyspace, "migration");
    let select = cluster.prepare(format!("SELECT id, min_read_version, status FROM {table}")).await?;
    let reply = cluster.read(&select, (), None).await?;
    check_migrations(&cluster::rows(&reply)?)
        .map_err(|error| error.context(format!("Cassandra's keyspace {}", cluster.keyspace)))?;

    let probe = Row::new(&DIRECTORY).with([0; 20]);
    lookup::find(cluster, vec![&probe]).await?;
    if access == Access::Write {
        // An update whose only value is unset needs the right to modify, but writes nothing.
        let table = qualified(&cluster.keyspace, DIRECTORY.name);
        let update = cluster.prepare(format!("UPDATE {table} SET raw_manifest = ? WHERE id = ?")).await?;
        cluster.execute(&update, (Unset, probe.first_value())).await?;
    }
    Ok(())
}

fn check_migrations(migrations: &[Migration<'_>]) -> Result<(), Error> {
    if !migrations.iter().any(|(id, _, status)| (*id, *status) == (FIRST_MIGRATION, Some("completed"))) {
        return Err(Error::setup(format!("the migration {FIRST_MIGRATION} is not completed"), CREATE_THE_SCHEMA));
    }
    match migrations.iter().find_map(|(id, version, _)| Some((id, version.filter(|version| is_newer(version))?))) {
        None => Ok(()),
        Some((id, version)) => Err(Error::setup(
            printable(&format!("the migration {id} is for swh.storage {version}, which is newer than we know")),
            "Upgrade replay.",
        )),
    }
}

fn is_newer(version: &str) -> bool {
    let mut numbers = version.split(|it: char| !it.is_ascii_digit()).map_while(|number| number.parse().ok());
    KNOWN_VERSION.map(|_| numbers.next().unwrap_or(0)) > KNOWN_VERSION
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_migration_is_completed_and_none_is_too_new() {
        let first = |status| (FIRST_MIGRATION, Some("2.9.0"), Some(status));
        let later = |version| ("later", Some(version), Some("completed"));
        for (migrations, passes) in [
            (vec![first("completed")], true),
            (vec![first("completed"), later("4.3.0"), later("3.10"), later("4.3.0rc1")], true),
            (vec![], false),
            (vec![first("pending")], false),
            (vec![first("completed"), later("4.10.0")], false),
            (vec![first("completed"), later("5")], false),
        ] {
            assert_eq!(check_migrations(&migrations).is_ok(), passes, "{migrations:?}");
        }
    }
}
