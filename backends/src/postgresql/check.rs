//! Checks the schema, and the rights of the user.

use replay_common::{Error, ErrorKind};
use replay_storage::Access;
use tokio_postgres::types::Type;

use super::client::{Pool, Statement};
use super::incarnation::{IS_IN_FILL, in_fill};
use super::tables::Table;

const VERSION: i32 = 195;

const DESCRIBE: &str = "SELECT (SELECT max(version) FROM dbversion), swh_get_dbflavor()::text, \
                        current_setting('transaction_read_only')::boolean, current_setting('synchronous_standby_names') = '' OR \
    (SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc WHERE proname = 'pg_logical_emit_message')";

/// The rights of `$2` that the user lacks on the tables of `$1`, and on their sequences if `$2` has INSERT.
const LACKING: &str = "SELECT ARRAY(
    SELECT wanted || ' on ' || name FROM unnest($1) AS name, unnest($2) AS wanted
    WHERE NOT has_table_privilege(name, wanted)
    UNION ALL
    SELECT 'USAGE on ' || sequence
    FROM unnest($1) AS name JOIN pg_attribute ON attrelid = name::regclass AND atthasdef,
        pg_get_serial_sequence(name, attname) AS sequence
    WHERE 'INSERT' = ANY ($2) AND NOT has_sequence_privilege(sequence, 'USAGE, UPDATE'))";

/// A test insert, which the block's own exception rolls back.
const TRY_REFERENCE: &str = "DO $$ BEGIN
    INSERT INTO object_references (target_type, target, source_type, source)
    VALUES ('content', decode(repeat('00', 20), 'hex'), 'directory', decode(repeat('00', 20), 'hex'))
    ON CONFLICT DO NOTHING;
    RAISE SQLSTATE 'RP000';
    EXCEPTION WHEN SQLSTATE 'RP000' THEN END $$";

pub(super) async fn check(pool: &Pool, access: Access) -> Result<(), Error> {
    let mut session = pool.session(&[]).await?;
    let described = session.ask(Statement::new(DESCRIBE)).await?;
    let flavor: String = described.column(1)?;
    check_schema(described.column(0)?, &flavor, pool.create_schema()).map_err(|e| e.context(session.server()))?;

    if session.ask(Statement::new(format!("SELECT {IS_IN_FILL}"))).await?.column(0)? {
        return Err(in_fill().context(session.server()));
    }

    let tables = Table::NEEDED.map(|table| table.shape().name).to_vec();
    let rights = if access == Access::Write { vec!["SELECT", "INSERT"] } else { vec!["SELECT"] };
    let lacking = Statement::new(LACKING).bind(tables, Type::TEXT_ARRAY).bind(rights, Type::TEXT_ARRAY);
    let lacking: Vec<String> = session.ask(lacking).await?.column(0)?;
    if let Some(first) = lacking.first() {
        let message = format!("the user lacks {} rights, such as {first}", lacking.len());
        let remedy = "As the tables' owner, with NAME being the user, run:\n  \
                      GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA public TO NAME;\n  \
                      GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO NAME;";
        return Err(Error::setup(message, remedy).context(session.server()));
    }
    if access == Access::Write && !described.column::<bool>(3)? {
        let message =
            "the user may not call pg_logical_emit_message, with which a worker waits for synchronous standbys";
        let remedy = "As a superuser, grant the user EXECUTE on both forms of pg_logical_emit_message.";
        return Err(Error::setup(message, remedy).context(session.server()));
    }
    if access == Access::Write && described.column(2)? {
        session.close();
        return Err(Error::new(ErrorKind::Outage, "the database is read-only").context(session.server()));
    }
    drop(session);
    pool.open_minimum().await
}

/// The rights that replacing objects needs beyond those of adding them.
pub(super) async fn check_replacing(pool: &Pool) -> Result<(), Error> {
    use Table::*;
    let updated =
        [Visit, VisitStatus, Content, SkippedContent, Directory, Person, Revision, Release, Snapshot, Metadata];
    check_rights(pool, "replacing", &updated, &[Parent, SnapshotBranch]).await
}

/// The same, for deleting objects.
pub(super) async fn check_removing(pool: &Pool) -> Result<(), Error> {
    use Table::*;
    let of_the_graph = [Content, SkippedContent, Directory, Revision, Parent, Release, Snapshot, SnapshotBranch];
    let deleted = [&[Origin, Visit, VisitStatus, Metadata, ExtId][..], &of_the_graph].concat();
    check_rights(pool, "removing", &[SkippedContent], &deleted).await
}

async fn check_rights(pool: &Pool, purpose: &str, updated: &[Table], deleted: &[Table]) -> Result<(), Error> {
    let mut session = pool.session(&[]).await?;
    let (mut lacking, mut remedy) = (Vec::new(), "As the tables' owner, with NAME being the user, run:".to_owned());
    for (right, tables) in [("UPDATE", updated), ("DELETE", deleted)] {
        let tables = Vec::from_iter(tables.iter().map(|table| table.shape().name));
        remedy += &format!("\n  GRANT {right} ON {} TO NAME;", tables.join(", "));
        let question = Statement::new(LACKING).bind(tables, Type::TEXT_ARRAY).bind(vec![right], Type::TEXT_ARRAY);
        lacking.extend(session.ask(question).await?.column::<Vec<String>>(0)?);
    }
    if lacking.is_empty() {
        return Ok(());
    }
    let message = format!("the user lacks rights that {purpose} objects needs: {}", lacking.join(", "));
    Err(Error::setup(message, remedy).context(session.server()))
}

pub(super) async fn try_reference(pool: &Pool) -> Result<(), Error> {
    pool.session(&[]).await?.ask(Statement::new(TRY_REFERENCE)).await.map(drop)
}

fn check_schema(version: Option<i32>, flavor: &str, create_schema: &str) -> Result<(), Error> {
    let other = |version| format!("the schema is at version {version}, and only version {VERSION} is supported");
    Err(match version {
        Some(VERSION) if matches!(flavor, "mirror" | "default") => return Ok(()),
        Some(VERSION) => Error::setup(
            format!("the schema's flavor is `{flavor}`, which lacks the unique keys that writing needs"),
            "Use a database of flavor `mirror` or `default`.",
        ),
        Some(older @ ..VERSION) => Error::setup(other(older), "Run `swh db upgrade storage` of swh.storage 4.3."),
        Some(newer) => Error::setup(other(newer), "Use a release of replay that supports this version."),
        None => Error::setup("the schema has no version, as after a failed `swh db init`", create_schema),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_version_in_two_flavors_passes() {
        for (version, flavor, remedy) in [
            (Some(195), "mirror", None),
            (Some(195), "default", None),
            (Some(195), "read_replica", Some("flavor `mirror`")),
            (Some(194), "mirror", Some("swh db upgrade")),
            (Some(196), "mirror", Some("release of replay")),
            (None, "default", Some("create it")),
        ] {
            match (check_schema(version, flavor, "create it"), remedy) {
                (Err(error), Some(remedy)) => assert!(error.remedy().unwrap().contains(remedy), "{error}"),
                (outcome, remedy) => assert_eq!((outcome, remedy), (Ok(()), None)),
            }
        }
    }
}
