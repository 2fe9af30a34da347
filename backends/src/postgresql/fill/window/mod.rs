//! One window of the journal: [`stage`] its objects, [`deduplicate`] them, and send the new rows as [`copies`].

mod copies;
mod deduplicate;
mod frames;
mod stage;
mod storage;

use std::io;

use replay_common::{Error, ErrorKind};
use replay_storage::fill::{Meter, Pace, Phase};
use tokio::sync::{mpsc, oneshot};

pub(super) use self::stage::Stage;
pub(super) use self::storage::WindowStorage;
use super::server::{self, Server};
use super::state::State;

/// Stores the rows and the bookmark in one transaction, and returns the new state.
pub(super) async fn commit(
    stage: Stage,
    bookmark: String,
    pace: Pace,
    server: &Server,
    meter: &Meter,
) -> Result<State, Error> {
    let scratch = stage.scratch.clone();
    let (report, _wanted) = reporter(meter, Phase::Deduplicating);
    let (window, mut state) = scratch.on_thread(move |_| deduplicate::run(stage, report)).await?;
    state.bookmark = bookmark;

    let mut session = server.begin().await?;
    state.save(&mut session).await?;
    let ((report, _wanted), (sender, mut statements)) = (reporter(meter, Phase::Writing), mpsc::channel(1));
    let send = move |statement| sender.blocking_send(statement).map_err(|_| given_up());
    let producer = scratch.on_thread(move |_| copies::run(window, pace, report, send));
    while let Some(statement) = statements.recv().await {
        session.run(statement).await.map_err(|failure| explain(failure.into()))?;
    }
    producer.await?;
    server::commit(session).await.and(Ok(state))
}

/// The function shows a thread's progress, and stops that thread once the other value is dropped.
fn reporter(meter: &Meter, phase: Phase) -> (impl Fn(f64) -> io::Result<()> + use<>, oneshot::Receiver<()>) {
    meter.set(phase, "", 0.0);
    let (meter, (listener, wanted)) = (meter.clone(), oneshot::channel());
    let report = move |share| (!listener.is_closed()).then(|| meter.set(phase, "", share)).ok_or_else(given_up);
    (report, wanted)
}

fn given_up() -> io::Error {
    io::Error::other("the window was given up")
}

/// Staged objects are within the schema's limits, so only an addition to the schema refuses one.
fn explain(error: Error) -> Error {
    let remedy = "A fill cannot tell which object that is. Drop the constraint or the trigger that was added to the \
                  schema, and run the command again.";
    if error.kind() == ErrorKind::Refused { Error::setup(error.to_string(), remedy) } else { error }
}
