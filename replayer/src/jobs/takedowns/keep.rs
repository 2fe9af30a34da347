//! `takedowns keep`: notes that the mirror goes on holding objects.

use std::collections::BTreeMap;

use serde::Serialize;

use super::choice::{Choice, Wanted};
use super::setup::Setup;
use crate::jobs::JobContext;
use crate::takedowns::{Decision, State};

#[derive(Serialize)]
pub(crate) struct Outcome {
    pub kept: u64,
    /// Those of them that were removed. They are no longer held back, and not restored either.
    pub were_removed: u64,
    pub left_out: BTreeMap<&'static str, u64>,
}

pub(crate) async fn run(context: &JobContext, wanted: &Wanted) -> anyhow::Result<Outcome> {
    let setup = Setup::read(context)?;
    setup.register.create_if_absent().await?;
    setup.read_new_notifications().await?;
    let Choice { objects, left_out } = wanted.choose(&setup, [State::Undecided, State::Kept]).await?;
    let new = objects.iter().filter(|it| it.history.state() != State::Kept);
    setup.decide(Decision::Kept, new.map(|it| (&it.history, it.url.clone()))).await?;
    let were_removed = objects.iter().filter(|it| it.history.state() == State::Removed).count() as u64;
    Ok(Outcome { kept: objects.len() as u64, were_removed, left_out })
}
