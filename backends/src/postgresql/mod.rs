//! swh.storage's PostgreSQL schema.
//!
//! [`objects`] turns objects into [`rows`] of the [`tables`]. The [`writer`] looks them up and stores them, with
//! statements from [`sql`], through the [`client`]. What it remembers holds for one [`incarnation`] of the database.
//! A [`fill`] writes the largest tables in a way of its own. [`read`] gives objects back.

mod check;
pub(crate) mod client;
mod columns;
mod fill;
mod id_cache;
mod incarnation;
mod limits;
mod objects;
mod read;
mod rows;
mod sql;
mod tables;
mod wire;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use replay_common::Error;
use replay_common::retry::{at_once, retry};
use replay_common::settings::{ConfigError, Section};
use replay_model::{ObjectType, Reference};
use replay_storage::fill::FillTarget;
use replay_storage::{Access, BackendFactory, Check, CheckedBatch, Entry, Reader, Refusal, Remover, Storage, WRITABLE};

use self::client::{Database, Failure, Pool};
use self::writer::RowWriter;
use crate::hashed_names::HashedNames;

/// How often a call is tried when its failure may come from outdated ids.
const ATTEMPTS: usize = 3;

/// Server settings, as names and values, by the name that swh.storage gives to a call.
type QueryOptions = HashMap<String, Vec<(String, String)>>;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    database: Database,
    query_options: QueryOptions,
}

impl BackendFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let database = Database::read(keys.required("db")?, keys, 10)?;
        let mut query_options = QueryOptions::new();
        for (method, settings) in keys.section("query_options")?.take_rest() {
            let settings = settings.read::<Section>()?.take_rest().into_iter();
            let settings = settings.map(|(name, value)| Ok((name, value.read()?)));
            query_options.insert(method, settings.collect::<Result<_, ConfigError>>()?);
        }
        Ok(Self { database, query_options })
    }

    fn describe(&self) -> String {
        self.database.to_string()
    }

    fn address(&self) -> String {
        self.database.address()
    }

    fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(Postgresql::new(self, false)?))
    }

    fn open_reader(&self) -> Result<Option<Arc<dyn Reader>>, Error> {
        Ok(Some(Arc::new(read::PostgresqlReader(Postgresql::new(self, false)?))))
    }

    fn open_remover(&self) -> Result<Option<Arc<dyn Remover>>, Error> {
        Ok(Some(Arc::new(read::PostgresqlRemover(Postgresql::new(self, false)?))))
    }

    fn check(&self, with_references: bool) -> Check<'_> {
        Box::pin(async move {
            let postgresql = Postgresql::new(self, false)?;
            postgresql.check(Access::Write).await?;
            if with_references {
                check::try_reference(&postgresql.pool).await?;
            }
            Ok(WRITABLE)
        })
    }

    fn fill_target(&self) -> Option<Arc<dyn FillTarget>> {
        Some(Arc::new(fill::Target(self.clone())))
    }
}

struct Postgresql {
    pool: Pool,
    query_options: QueryOptions,
    incarnation: incarnation::Latest,
    hashed_names: HashedNames,
}

impl Postgresql {
    fn new(Config { database, query_options }: &Config, is_for_fill: bool) -> Result<Self, Error> {
        Ok(Self {
            pool: pool_for(database)?,
            query_options: query_options.clone(),
            incarnation: incarnation::Latest::new(is_for_fill),
            hashed_names: HashedNames::default(),
        })
    }

    fn settings_of(&self, method: &str) -> &[(String, String)] {
        self.query_options.get(method).map(Vec::as_slice).unwrap_or_default()
    }

    /// Runs the work of the call that swh.storage names `method`, and again with nothing remembered if that may help.
    async fn call<'a, T>(
        &'a self,
        method: &str,
        work: impl for<'w> Fn(&'w mut RowWriter<'a>) -> BoxFuture<'w, Result<T, Failure>>,
    ) -> Result<T, Error> {
        let settings = self.settings_of(method);
        let attempt = || async {
            let mut session = self.pool.session(settings).await?;
            let incarnation = self.incarnation.get(&mut session).await?;
            let outcome = work(&mut RowWriter::new(session, incarnation.clone())).await;
            if outcome.as_ref().is_err_and(Failure::may_succeed_on_retry) {
                self.incarnation.forget(&incarnation);
            }
            outcome
        };
        let failure = match retry(at_once(ATTEMPTS - 1, Failure::may_succeed_on_retry), attempt).await {
            Err(failure) if failure.may_succeed_on_retry() => failure,
            outcome => return Ok(outcome?),
        };
        let Some(index) = failure.conflict() else { return Err(failure.into()) };
        let mut session = self.pool.session(settings).await?;
        let incarnation = self.incarnation.get(&mut session).await?;
        let is_on_serial = RowWriter::new(session, incarnation).ask(sql::is_on_serial(index)).await?.column(0)?;
        Err(if is_on_serial { failure.blaming_sequence() } else { failure.into() })
    }

    /// Refuses what the schema cannot hold, and gives each status a type.
    async fn checked(&self, batch: &[Entry], method: &str) -> Result<CheckedBatch, Error> {
        let mut batch = CheckedBatch::new(batch);
        batch.require(limits::check);
        let untyped = &batch.untyped_statuses();
        if !untyped.is_empty() {
            let types = self.call(method, |writer| objects::visit_types(writer, untyped).boxed()).await?;
            batch.set_visit_types(types);
        }
        Ok(batch)
    }

    /// With `before_adding`, the objects that are found are treated as if they had been added.
    async fn find_missing(&self, batch: &[Entry], before_adding: bool) -> Result<Vec<usize>, Error> {
        let Some(first) = batch.first() else { return Ok(Vec::new()) };
        let objects: &[_] = &batch.iter().map(|object| &**object).collect::<Vec<_>>();
        self.call(&format!("{}_missing", first.object_type()), |writer| {
            async move {
                let missing = objects::missing(writer, objects, before_adding.then_some(&self.hashed_names)).await?;
                if before_adding && missing.len() < objects.len() {
                    // The `query_options` of the add may set `synchronous_commit`.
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

fn pool_for(database: &Database) -> Result<Pool, Error> {
    Pool::new(database, database.creation_commands("storage", "--flavor mirror "))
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
        let Some(object_type) = batch.first().map(|object| object.object_type()) else { return Ok(Vec::new()) };
        let method = add_method(object_type);
        let batch = self.checked(batch, &method).await?;
        let objects = &Vec::from_iter(batch.objects().iter().map(|object| &**object));
        if !objects.is_empty() {
            self.call(&method, |writer| {
                async move {
                    objects::add(writer, object_type, objects, &self.hashed_names).await?;
                    writer.await_standbys().await
                }
                .boxed()
            })
            .await?;
        }
        Ok(batch.into_refusals())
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
