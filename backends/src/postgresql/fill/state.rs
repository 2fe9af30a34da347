//! What a fill keeps in the database, in the schema `replay_fill`. The scratch folder holds nothing that is not
//! listed here, or that cannot be made again from the tables.

use std::collections::BTreeMap;

use replay_common::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::keys::{Dictionary, KeyHasher};
use crate::postgresql::client::{Session, Statement};
use crate::postgresql::incarnation::IS_IN_FILL;

const VERSION: i32 = 1;

/// `status` may run as any user.
pub(super) const CREATE: &str = "CREATE SCHEMA replay_fill;
    CREATE TABLE replay_fill.state (version int NOT NULL, saves bigint NOT NULL, document text NOT NULL);
    INSERT INTO replay_fill.state VALUES (0, 0, '');
    CREATE TABLE replay_fill.progress (report text);
    INSERT INTO replay_fill.progress VALUES (NULL);
    REVOKE ALL ON replay_fill.state FROM PUBLIC;
    GRANT USAGE ON SCHEMA replay_fill TO PUBLIC;
    GRANT SELECT ON replay_fill.progress TO PUBLIC";

pub(super) const DROP: &str = "DROP SCHEMA replay_fill CASCADE";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    /// How often it was saved. A save fails if another came between.
    #[serde(skip)]
    saves: i64,
    /// Its own, within the scratch folder.
    pub(super) folder: String,
    pub(super) hasher: KeyHasher,
    pub(super) segments: Vec<Segment>,
    /// The dictionaries whose segments were lost, and are not yet all made again.
    pub(super) rebuilds: BTreeMap<Dictionary, Rebuilt>,
    pub(super) next_ids: BTreeMap<Dictionary, i64>,
    pub(super) bookmark: String,
    /// From then on, the group may have its offsets.
    pub(super) is_indexed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Segment {
    pub(super) dictionary: Dictionary,
    pub(super) file: String,
    pub(super) size: u64,
}

/// How far a dictionary is made again.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rebuilt {
    /// That of the lost segments.
    pub(super) full_size: u64,
    /// The files of its tables, as rows keep their places only within those.
    pub(super) table_files: Vec<u32>,
    pub(super) last_row: RowPlace,
}

/// A table's place in its dictionary, and a row's `ctid`. The default lies before all rows.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RowPlace {
    pub(super) table: usize,
    pub(super) page: u32,
    pub(super) item: u16,
}

impl State {
    pub(super) fn new(bookmark: String) -> Result<Self, Error> {
        let mut secret = [[0; 8]; 2];
        openssl::rand::rand_bytes(secret.as_flattened_mut()).map_err(|it| Error::from_source(ErrorKind::Setup, &it))?;
        let hasher = KeyHasher(u64::from_le_bytes(secret[0]), u64::from_le_bytes(secret[1]));
        let (folder, segments, next_ids) = (format!("replay-fill-{:016x}", fastrand::u64(..)), vec![], BTreeMap::new());
        Ok(Self {
            saves: 0,
            folder,
            hasher,
            segments,
            rebuilds: BTreeMap::new(),
            next_ids,
            bookmark,
            is_indexed: false,
        })
    }

    pub(super) fn next_id(&self, dictionary: Dictionary) -> i64 {
        self.next_ids.get(&dictionary).copied().unwrap_or(1)
    }

    /// Of the segments that there are.
    pub(super) fn size_of(&self, dictionary: Dictionary) -> u64 {
        self.segments.iter().filter(|segment| segment.dictionary == dictionary).map(|segment| segment.size).sum()
    }

    fn full_size_of(&self, dictionary: Dictionary) -> u64 {
        self.rebuilds.get(&dictionary).map_or(0, |rebuilt| rebuilt.full_size).max(self.size_of(dictionary))
    }

    /// Once all that is lost is made again.
    pub(super) fn dictionary_size(&self) -> u64 {
        Dictionary::ALL.into_iter().map(|dictionary| self.full_size_of(dictionary)).sum()
    }

    /// Has it made again from its first row.
    pub(super) fn note_lost(&mut self, dictionary: Dictionary) {
        let full_size = self.full_size_of(dictionary);
        self.rebuilds.insert(dictionary, Rebuilt { full_size, table_files: Vec::new(), last_row: RowPlace::default() });
        self.segments.retain(|segment| segment.dictionary != dictionary);
    }

    /// Waits for the last transaction of a fill that was killed.
    pub(super) async fn load(session: &mut Session<'_>) -> Result<Option<Self>, Error> {
        if !session.ask(Statement::new(format!("SELECT {IS_IN_FILL}"))).await?.column::<bool>(0)? {
            return Ok(None);
        }
        let row = Statement::new("SELECT version, saves, document FROM replay_fill.state FOR UPDATE");
        let row = session.ask(row).await.map_err(|error| match error.kind() {
            ErrorKind::Setup => error.with_remedy("Run a fill as the user who began it."),
            _ => error,
        })?;
        let unreadable = |why| {
            let problem = format!("cannot read the table replay_fill.state: {why}");
            Error::setup(problem, "Go on with the release of replay that began this fill.").context(session.server())
        };
        match row.column(0)? {
            VERSION => {}
            other => return Err(unreadable(format!("it has version {other}, and this release knows {VERSION}"))),
        }
        let state = serde_json::from_str(&row.column::<String>(2)?).map_err(|error| unreadable(error.to_string()))?;
        Ok(Some(Self { saves: row.column(1)?, ..state }))
    }

    /// In the session's open transaction.
    pub(super) async fn save(&mut self, session: &mut Session<'_>) -> Result<(), Error> {
        let document = serde_json::to_string(self).map_err(|error| Error::from_source(ErrorKind::Setup, &error))?;
        let sql =
            "UPDATE replay_fill.state SET version = $1, saves = saves + 1, document = $2 WHERE saves = $3 RETURNING 1";
        let update =
            Statement::new(sql).bind(VERSION, Type::INT4).bind(document, Type::TEXT).bind(self.saves, Type::INT8);
        if !session.run(update).await?.has_row() {
            return Err(
                Error::new(ErrorKind::Outage, "the fill's state has changed under it").context(session.server())
            );
        }
        self.saves += 1;
        Ok(())
    }
}
