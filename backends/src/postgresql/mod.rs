//! swh.storage's PostgreSQL schema.
//!
//! [`objects`] turns objects into [`rows`] of the [`tables`]. The [`writer`] looks them up and stores them, with
//! statements from [`sql`], through the [`client`].

mod check;
pub(crate) mod client;
mod id_cache;
mod limits;
mod objects;
mod rows;
mod sql;
mod tables;
mod wire;
mod writer;

use std::collections::HashMap;
use std::fmt;

use async_trait::async_trait;
use replay_model::{ObjectType, Reference};

use self::client::{Database, Pool};
use self::writer::{Knowledge, Writer};
use crate::batch::placed;
use crate::settings::{ConfigError, Section};
use crate::{Access, Entry, Error, Reason, Refusal, Storage};

/// Server settings, as names and values, by the name that swh.storage gives to a call.
type QueryOptions = HashMap<String, Vec<(String, String)>>;

#[derive(Debug)]
pub(crate) struct Config {
    database: Database,
    query_options: QueryOptions,
}

impl Config {
    pub(crate) fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let database = Database::read(keys.required("db")?, keys, 10)?;
        let mut query_options = QueryOptions::new();
        for (method, settings) in keys.section("query_options")?.take_rest() {
            let settings = settings.read::<Section>()?.take_rest().into_iter();
            let settings = settings.map(|(name, value)| Ok((name, value.read()?)));
            query_options.insert(method, settings.collect::<Result<_, ConfigError>>()?);
        }
        Ok(Self { database, query_options })
    }

    pub(crate) fn open(&self) -> Result<Postgresql, Error> {
        let pool = Pool::new(&self.database, self.database.creation_commands("storage", "--flavor mirror "))?;
        Ok(Postgresql { pool, query_options: self.query_options.clone(), knowledge: Knowledge::default() })
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.fmt(f)
    }
}

pub(crate) struct Postgresql {
    pool: Pool,
    query_options: QueryOptions,
    knowledge: Knowledge,
}

impl Postgresql {
    /// Checks for writing, and that this week's references have a partition.
    pub(crate) async fn check_with_references(&self) -> Result<(), Error> {
        self.check(Access::Write).await?;
        check::try_reference(&self.pool).await
    }

    async fn writer(&self, method: &str) -> Result<Writer<'_>, Error> {
        let settings = self.query_options.get(method).map(Vec::as_slice).unwrap_or_default();
        Ok(Writer { session: self.pool.session(settings).await?, knowledge: &self.knowledge })
    }
}

#[async_trait]
impl Storage for Postgresql {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let (mut fit, mut places, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
        for (index, object) in batch.iter().enumerate() {
            match limits::check(object) {
                Ok(()) => {
                    fit.push(&**object);
                    places.push(index);
                }
                Err(problem) => refusals.push(Refusal::new(index, Reason::Unacceptable, problem)),
            }
        }
        let Some(object_type) = fit.first().map(|object| object.object_type()) else { return Ok(refusals) };
        let method = match object_type {
            ObjectType::Content => "content_add_metadata".to_owned(),
            other => format!("{other}_add"),
        };
        let late = objects::add(&mut self.writer(&method).await?, object_type, &fit).await?;
        refusals.extend(placed(late, &places));
        refusals.sort_by_key(|refusal| refusal.index);
        Ok(refusals)
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let Some(first) = batch.first() else { return Ok(Vec::new()) };
        let mut writer = self.writer(&format!("{}_missing", first.object_type())).await?;
        let objects: Vec<_> = batch.iter().map(|object| &**object).collect();
        Ok(objects::missing(&mut writer, &objects).await?.into_iter().map(|absent| absent.index).collect())
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        for some in edges.chunks(writer::ROWS_AT_ONCE) {
            objects::add_references(&mut self.writer("object_references_add").await?, some).await?;
        }
        Ok(())
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        check::check(&self.pool, access).await
    }
}
