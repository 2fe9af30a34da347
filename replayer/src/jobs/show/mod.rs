//! `replay show`: a stored object, or else what is known of its [`absence`]; or one [`message`] of the journal.

mod absence;
pub(crate) mod message;
mod name;

pub(crate) use absence::{Absence, FoundMessage, Progress};
pub(crate) use name::Name;
use replay_common::{Error, ErrorKind, Usage};
use replay_engine::journal::JournalSource;
use replay_storage::{Ability, Access, Entry, Reader, Stored};

use super::JobContext;
use super::runner::{reader_of, until_stopped};
use crate::takedowns::{History, State, Subject};

pub(crate) enum Outcome {
    /// Several contents may share a SWHID.
    Stored(Vec<Stored>),
    Absent(Absence),
}

pub(crate) async fn run(context: &JobContext, name: &Name, searches: bool) -> anyhow::Result<Outcome> {
    let config = context.source.load()?;
    let (pipeline, deadline) = (config.storage()?, config.replayer()?.deadlines.call);
    if searches && !matches!(config.journal(&[])?.source, JournalSource::Kafka(_)) {
        return Err(Usage("--search needs a `journal_client` with `cls: kafka`".into()).into());
    }
    let reader = reader_of(&pipeline, "`show`")?;
    until_stopped("nothing is known", async {
        let late = |_| Error::new(ErrorKind::Outage, "the storage does not answer");
        let stored = tokio::time::timeout(deadline, look_up(&*reader, name)).await.map_err(late)??;
        match stored.is_empty() {
            true => Ok(Outcome::Absent(Absence::of(name, &config, &pipeline, searches).await?)),
            false => Ok(Outcome::Stored(stored)),
        }
    })
    .await
}

/// What the takedown register says of it, if anything. One that cannot be asked is only warned of.
pub(crate) async fn takedown(context: &JobContext, name: &Name) -> anyhow::Result<Option<History>> {
    let Some(register) = context.source.load()?.replayer()?.register() else { return Ok(None) };
    let histories = register.histories(&[Subject::Object(name.swhid)]).await;
    let history = histories.inspect_err(|error| tracing::warn!("not asked: {error}")).unwrap_or_default().pop();
    Ok(history.filter(|history| history.state() != State::NotWithdrawn))
}

async fn look_up(reader: &dyn Reader, name: &Name) -> anyhow::Result<Vec<Stored>> {
    let ability = if name.origin.is_some() { Ability::Get } else { Ability::Find };
    let lacking = Vec::from_iter(name.types().into_iter().filter_map(|it| Some((it, reader.lacks(ability, it)?))));
    for (object_type, why) in &lacking {
        let cannot = format!("this storage cannot look for a {object_type}: {why}");
        anyhow::ensure!(lacking.len() < name.types().len(), Usage(cannot));
        tracing::warn!("{cannot}");
    }
    reader.check(Access::Read).await?;
    Ok(match name.origin.clone() {
        Some(origin) => reader.get(&[Entry::new(origin.into())]).await?.into_iter().flatten().collect(),
        None => reader.find(name.swhid).await?,
    })
}
