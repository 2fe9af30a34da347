//! swh.storage's PostgreSQL schema.
//!
//! [`objects`] turns objects into [`rows`] of the [`tables`]. The [`writer`] looks them up and stores them, with
//! statements from [`sql`], through the [`client`]. What it remembers holds for one [`incarnation`] of the database.

mod check;
pub(crate) mod client;
mod id_cache;
mod incarnation;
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
use futures::FutureExt;
use futures::future::BoxFuture;
use replay_model::{ObjectType, Reference};

use self::client::{Database, Failure, Pool};
use self::writer::Writer;
use crate::batch::placed;
use crate::hashed_names::HashedNames;
use crate::settings::{ConfigError, Section};
use crate::{Access, Entry, Error, Reason, Refusal, Storage};

/// How often a call starts, while its failures may come from what it remembered.
const ATTEMPTS: usize = 3;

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
        Ok(Postgresql {
            pool,
            query_options: self.query_options.clone(),
            incarnation: Default::default(),
            hashed_names: HashedNames::default(),
        })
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
    incarnation: incarnation::Latest,
    hashed_names: HashedNames,
}

impl Postgresql {
    /// Checks for writing, and that this week's references have a partition.
    pub(crate) async fn check_with_references(&self) -> Result<(), Error> {
        self.check(Access::Write).await?;
        check::try_reference(&self.pool).await
    }

    fn settings_of(&self, method: &str) -> &[(String, String)] {
        self.query_options.get(method).map(Vec::as_slice).unwrap_or_default()
    }

    /// Runs the work of the call that swh.storage names `method`, and again with nothing remembered if that may help.
    async fn call<'a, T>(
        &'a self,
        method: &str,
        work: impl for<'w> Fn(&'w mut Writer<'a>) -> BoxFuture<'w, Result<T, Failure>>,
    ) -> Result<T, Error> {
        let settings = self.settings_of(method);
        let mut attempts = 0;
        loop {
            let mut session = self.pool.session(settings).await?;
            let incarnation = self.incarnation.get(&mut session).await?;
            let mut writer = Writer::new(session, incarnation.clone());
            let failure = match work(&mut writer).await {
                Err(failure) if failure.may_pass_afresh() => failure,
                outcome => return Ok(outcome?),
            };
            self.incarnation.forget(&incarnation);
            attempts += 1;
            if attempts == ATTEMPTS {
                return Err(match failure.conflict() {
                    Some(index) if writer.ask(sql::is_on_serial(index)).await?.column(0)? => failure.blaming_sequence(),
                    _ => failure.into(),
                });
            }
        }
    }

    /// With `before_adding`, the objects that are found are treated as if they had been added.
    async fn find_missing(&self, batch: &[Entry], before_adding: bool) -> Result<Vec<usize>, Error> {
        let Some(first) = batch.first() else { return Ok(Vec::new()) };
        let objects: &[_] = &batch.iter().map(|object| &**object).collect::<Vec<_>>();
        self.call(&format!("{}_missing", first.object_type()), |writer| {
            async move {
                let missing = objects::missing(writer, objects, before_adding.then_some(&self.hashed_names)).await?;
                if before_adding && missing.len() < objects.len() {
                    // They may set `synchronous_commit`.
                    writer.use_settings(self.settings_of(&add_method(first.object_type())));
                    writer.await_standbys().await?;
                }
                Ok(missing.into_iter().map(|absent| absent.index).collect())
            }
            .boxed()
        })
        .await
    }
}

fn add_method(object_type: ObjectType) -> String {
    match object_type {
        ObjectType::Content => "content_add_metadata".to_owned(),
        other => format!("{other}_add"),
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
        let method = add_method(object_type);
        let fit = &fit;
        let late = self.call(&method, |writer| {
            async move {
                let late = objects::add(writer, object_type, fit, &self.hashed_names).await?;
                writer.await_standbys().await.and(Ok(late))
            }
            .boxed()
        });
        refusals.extend(placed(late.await?, &places));
        refusals.sort_by_key(|refusal| refusal.index);
        Ok(refusals)
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        self.find_missing(batch, false).await
    }

    async fn to_add(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        self.find_missing(batch, true).await
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        for some in edges.chunks(writer::ROWS_AT_ONCE) {
            self.call("object_references_add", |writer| {
                async move {
                    objects::add_references(writer, some).await?;
                    writer.await_standbys().await
                }
                .boxed()
            })
            .await?;
        }
        Ok(())
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        check::check(&self.pool, access).await
    }
}
