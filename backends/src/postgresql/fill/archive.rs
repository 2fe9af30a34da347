//! Turns an empty archive into one that is being filled, and back.

use replay_common::Error;
use tokio_postgres::types::Type;

use super::keys::{Dictionary, TABLES};
use super::server::PASS;
use super::state::{self, State};
use super::steps;
use crate::postgresql::client::{Session, Statement};
use crate::postgresql::tables::Table;

/// What keeps the user from filling the tables of `$1`.
const LACKING: &str = "SELECT ARRAY(
    SELECT 'CREATE on the database' WHERE NOT has_database_privilege(current_database(), 'CREATE')
    UNION SELECT 'CREATE on the schema ' || relnamespace::regnamespace FROM pg_class
        WHERE oid = ANY ($1::regclass[]) AND NOT has_schema_privilege(relnamespace, 'CREATE')
    UNION SELECT 'ownership of the table ' || relname FROM pg_class
        WHERE oid = ANY ($1::regclass[]) AND NOT pg_has_role(relowner, 'USAGE')
    ORDER BY 1),
    ARRAY(SELECT relname::text FROM pg_class WHERE oid = ANY ($1::regclass[]) AND relkind <> 'r')";

fn names(tables: &[Table]) -> Vec<&'static str> {
    tables.iter().map(|table| table.shape().name).collect()
}

pub(super) async fn check_rights(session: &mut Session<'_>) -> Result<(), Error> {
    let found = session.run(Statement::new(LACKING).bind(names(&Table::NEEDED), Type::TEXT_ARRAY)).await?;
    let (lacking, unusual) = (found.column::<Vec<String>>(0)?, found.column::<Vec<String>>(1)?);
    let error = match (lacking.first(), unusual.first()) {
        (Some(first), _) => Error::setup(
            format!("a fill drops and builds indexes, and the user lacks {first}"),
            "Run it as the owner of the archive's tables, with CREATE on their schema and on the database. \
             `-o` can replace `db` for this command alone.",
        ),
        (_, Some(table)) => {
            Error::setup(format!("{table} is not a plain table"), "Use ordinary workers on a partitioned archive.")
        }
        _ => return Ok(()),
    };
    Err(error.context(session.server()))
}

pub(super) async fn check_is_empty(session: &mut Session<'_>) -> Result<(), Error> {
    let probes = names(&Table::NEEDED).into_iter().map(|it| format!("(SELECT '{it}' FROM {it} LIMIT 1)"));
    let first = Statement::new(format!("SELECT coalesce({})", Vec::from_iter(probes).join(", ")));
    let Some(table) = session.run(first).await?.column::<Option<String>>(0)? else { return Ok(()) };
    let remedy =
        "Point `db` at an empty archive. To add to this one, as after a fill that has ended, run ordinary workers.";
    Err(Error::setup(format!("the archive is not empty: the table {table} has rows"), remedy).context(session.server()))
}

/// In the session's open transaction, so that the indexes go only together with the notes on how to build them.
pub(super) async fn begin(session: &mut Session<'_>, state: &mut State) -> Result<(), Error> {
    session.run(Statement::script(format!("LOCK {}", names(&Table::NEEDED).join(", ")))).await?;
    check_is_empty(session).await?;
    session.run(Statement::script([state::CREATE.to_owned(), guards(), probe_tables()].join(";"))).await?;
    state.save(session).await?;
    steps::drop_indexes(session, names(&TABLES), names(&Table::NEEDED)).await
}

/// Stops the programs that know nothing of fills. Without unique indexes, they would store duplicates.
fn guards() -> String {
    let function = format!(
        "CREATE FUNCTION replay_fill.guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF current_setting('{PASS}', true) IS DISTINCT FROM 'on' THEN
                RAISE read_only_sql_transaction USING MESSAGE = 'the database is in the middle of a `replay fill`';
            END IF;
            RETURN NULL;
        END $$"
    );
    let triggers = names(&TABLES).into_iter().map(|table| {
        format!(
            "CREATE TRIGGER replay_fill BEFORE INSERT OR UPDATE OR DELETE ON {table} \
             FOR EACH STATEMENT EXECUTE FUNCTION replay_fill.guard()"
        )
    });
    Vec::from_iter([function].into_iter().chain(triggers)).join(";")
}

/// Empty copies that keep their indexes, to try whether a long name fits into those.
fn probe_tables() -> String {
    let shared = [Dictionary::Entries, Dictionary::Persons].map(Dictionary::tables).concat();
    let copy = |table| format!("CREATE TABLE replay_fill.{table} (LIKE {table} INCLUDING ALL EXCLUDING DEFAULTS)");
    Vec::from_iter(names(&shared).into_iter().map(copy)).join(";")
}

pub(super) fn move_sequences(state: &State) -> Statement {
    let moves = Dictionary::ALL.into_iter().flat_map(|dictionary| {
        let next = state.next_id(dictionary);
        dictionary.tables().iter().map(|table| table.shape()).filter_map(move |shape| {
            let sequence = format!("pg_get_serial_sequence('{}', '{}')", shape.name, shape.id?);
            Some(format!("SELECT setval({sequence}, greatest({next}, nextval({sequence})))"))
        })
    });
    Statement::script(Vec::from_iter(moves).join(";"))
}

/// In the session's open transaction.
pub(super) async fn abort(session: &mut Session<'_>) -> Result<(), Error> {
    steps::cancel_orphans(session).await?;
    session.run(Statement::script(format!("TRUNCATE {}", names(&Table::NEEDED).join(", ")))).await?;
    steps::run_all_in(session).await?;
    Ok(session.run(Statement::script(state::DROP)).await.map(drop)?)
}
