//! `replay fill`: loads the largest tables of an empty archive without their indexes, and builds those last.
//!
//! A [`dictionary`] in the [`scratch`] folder does the work of the unique indexes meanwhile. Each [`window`] of the
//! journal is stored in one transaction with the fill's [`state`]. The [`steps`] then make the [`archive`] an ordinary one.

mod archive;
mod dictionary;
mod keys;
mod rebuild;
mod scratch;
mod server;
mod sizes;
mod state;
mod steps;
mod window;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use replay_common::{Error, ErrorKind, text};
use replay_model::ObjectType;
use replay_storage::fill::{Fill, FillTarget, Meter, Pace, Phase, Resources, Space, Unfinished};
use replay_storage::{Access, Storage};
use tokio_postgres::types::Type;

use self::rebuild::Rebuild;
use self::scratch::Scratch;
use self::server::{IS_LOCKED, Server, commit};
use self::state::State;
use self::window::{Stage, WindowStorage};
use super::client::Statement;
use super::incarnation::IS_IN_FILL;
use super::{Config, Postgresql, check, pool_for};

/// Beside the index builds: one to ask how far they are, and one to publish that. A rebuild saves on the first.
const OTHER_CONNECTIONS: usize = 2;

pub(super) struct Target(pub(super) Config);

#[async_trait]
impl FillTarget for Target {
    async fn unfinished(&self) -> Result<Option<Unfinished>, Error> {
        let pool = pool_for(&self.0.database)?;
        let mut session = pool.session(&[]).await?;
        if !session.ask(Statement::new(format!("SELECT {IS_IN_FILL}"))).await?.column::<bool>(0)? {
            return Ok(None);
        }
        let row = session.ask(Statement::new(format!("SELECT report, {IS_LOCKED} FROM replay_fill.progress"))).await?;
        Ok(Some(Unfinished { report: row.column(0)?, is_running: row.column(1)? }))
    }

    async fn open(&self, resources: &Resources, meter: &Meter) -> Result<Option<Box<dyn Fill>>, Error> {
        let Some(server) = Server::lock(&self.0.database, resources.index_jobs + OTHER_CONNECTIONS).await? else {
            return Ok(None);
        };
        let state = Mutex::new(State::load(&mut server.pool.session(&[]).await?).await?);
        let storage = Arc::new(WindowStorage::new(Postgresql::new(&self.0, true)?));
        Ok(Some(Box::new(Filling { server, state, storage, resources: resources.clone(), meter: meter.clone() })))
    }
}

struct Filling {
    server: Server,
    /// As in the database.
    state: Mutex<Option<State>>,
    storage: Arc<WindowStorage>,
    resources: Resources,
    meter: Meter,
}

impl Filling {
    fn state(&self) -> Result<State, Error> {
        self.state.lock().clone().ok_or_else(|| Error::new(ErrorKind::Setup, "no fill was begun in this database"))
    }

    async fn remove_scratch(&self, state: &State) {
        if let Ok(scratch) = Scratch::of(state, &self.resources) {
            scratch.remove().await;
        }
    }
}

#[async_trait]
impl Fill for Filling {
    fn bookmark(&self) -> Option<String> {
        self.state.lock().as_ref().map(|state| state.bookmark.clone())
    }

    fn staged_types(&self) -> &'static [ObjectType] {
        keys::STAGED_TYPES
    }

    fn space(&self, messages: &[(ObjectType, u64)]) -> Result<Space, Error> {
        let state = self.state.lock().clone();
        let used =
            state.as_ref().map(|state| Scratch::of(state, &self.resources)).transpose()?.map_or(0, |it| it.used());
        let dictionary = sizes::dictionary_for(messages).max(state.map_or(0, |state| state.dictionary_size()));
        let (needed, available) = (sizes::least_scratch(dictionary), scratch::available(&self.resources, used)?);
        Ok(Space { needed, available, least_memory: sizes::least_memory(dictionary) })
    }

    async fn check(&self) -> Result<(), Error> {
        let mut session = self.server.begin().await?;
        archive::check_rights(&mut session).await?;
        check::check(&self.storage.ordinary.pool, Access::Write).await?;
        archive::check_is_empty(&mut session).await?;
        commit(session).await
    }

    async fn begin(&self, bookmark: String) -> Result<(), Error> {
        let (mut state, mut session) = (State::new(bookmark)?, self.server.begin().await?);
        archive::begin(&mut session, &mut state).await?;
        commit(session).await?;
        *self.state.lock() = Some(state);
        Ok(())
    }

    fn storage(&self) -> Arc<dyn Storage> {
        self.storage.clone()
    }

    async fn open_window(&self) -> Result<u64, Error> {
        let (mut state, memory) = (self.state()?, self.resources.memory);
        let scratch = Scratch::of(&state, &self.resources)?;
        let listed = state.clone();
        let lost = scratch.on_thread(move |scratch| scratch.tidy(&listed)).await?;
        lost.into_iter().for_each(|dictionary| state.note_lost(dictionary));
        let (dictionary, available) = (state.dictionary_size(), scratch::available(&self.resources, scratch.used())?);
        let size = sizes::window(dictionary, available, &self.resources).ok_or_else(|| {
            let [needed, available] = [sizes::least_scratch(dictionary), available].map(text::size);
            Error::setup(
                format!("the next window needs {needed} of scratch space, and there is {available}"),
                "Make room or raise --scratch-size, and run the command again. Or move the folder to a larger disk.",
            )
        })?;
        for lost in Vec::from_iter(state.rebuilds.keys().copied()) {
            let segment_size = (size * sizes::SCRATCH_PER_BYTE).min(dictionary::most_questions(memory));
            let rebuild = Rebuild { server: &self.server, scratch: &scratch, meter: &self.meter, memory, segment_size };
            rebuild.run(lost, &mut state).await?;
            *self.state.lock() = Some(state.clone());
        }
        self.meter.set(Phase::Reading, "", 0.0);
        self.storage.open(Stage::new(scratch, memory, state));
        Ok(size)
    }

    async fn commit_window(&self, bookmark: String, pace: Pace) -> Result<(), Error> {
        let state = window::commit(self.storage.close()?, bookmark, pace, &self.server, &self.meter).await?;
        *self.state.lock() = Some(state);
        Ok(())
    }

    async fn build_indexes(&self) -> Result<(), Error> {
        let mut state = self.state()?;
        // The server may need the space for its sorts.
        self.remove_scratch(&state).await;
        steps::run_all(&self.server, self.resources.index_jobs, &self.meter).await?;
        let mut session = self.server.begin().await?;
        session.run(archive::move_sequences(&state)).await?;
        state.is_indexed = true;
        state.save(&mut session).await?;
        commit(session).await?;
        *self.state.lock() = Some(state);
        Ok(())
    }

    async fn finish(&self) -> Result<(), Error> {
        Ok(self.server.begin().await?.transaction(vec![Statement::script(state::DROP)]).await.map(drop)?)
    }

    async fn abort(&self) -> Result<(), Error> {
        let state = self.state()?;
        if state.is_indexed {
            let problem = "the archive is whole, and the group may have its offsets already";
            return Err(Error::setup(problem, "Run the fill again, which takes a moment to end."));
        }
        let mut session = self.server.begin().await?;
        archive::abort(&mut session).await?;
        commit(session).await?;
        self.remove_scratch(&state).await;
        Ok(())
    }

    async fn publish(&self, report: String) -> Result<(), Error> {
        self.server.check_lock().await?;
        let update = Statement::new("UPDATE replay_fill.progress SET report = $1").bind(report, Type::TEXT);
        // Only the lock is worth giving up hours of work for.
        if let Err(error) = async { self.server.pool.session(&[]).await?.ask(update).await }.await {
            tracing::warn!("cannot note the fill's progress for `replay status`: {error}");
        }
        Ok(())
    }
}
