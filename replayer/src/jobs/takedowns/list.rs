//! `takedowns list`: asks the storage for each object of the register.

use std::collections::BTreeMap;

use replay_common::Usage;
use replay_common::text::printable;
use replay_model::SwhidKind;
use replay_storage::Reader;

use super::setup::Setup;
use crate::jobs::JobContext;
use crate::jobs::runner::until_stopped;
use crate::takedowns::{Fact, Finding, State, Subject, translate_old_tombstones};

pub(crate) struct Options {
    /// Also what is decided, absent or written again.
    pub all: bool,
    /// Only the objects of this one.
    pub removal: Option<String>,
}

pub(crate) struct Listed {
    pub finding: Finding,
    pub url: Option<String>,
}

#[derive(Default)]
pub(crate) struct Group {
    /// `None` for the objects that no notification lists.
    pub identifier: Option<String>,
    pub reason: Option<String>,
    pub requested: Vec<String>,
    pub time: Option<i64>,
    pub objects: Vec<Listed>,
}

pub(crate) struct Outcome {
    /// Oldest first.
    pub groups: Vec<Group>,
    pub undecided: u64,
    pub removed_but_stored: u64,
    pub notifications_error: Option<String>,
}

pub(crate) async fn run(context: &JobContext, options: &Options) -> anyhow::Result<Outcome> {
    let setup = Setup::read(context)?;
    until_stopped("the list is not whole", list(&setup, options)).await
}

async fn list(setup: &Setup, Options { all, removal }: &Options) -> anyhow::Result<Outcome> {
    setup.require_register().await?;
    let notifications_error = setup.read_new_notifications().await?;
    let (register, storages) = (&setup.register, setup.storages().await?);
    let (reader, mut groups) = (storages.reader(), BTreeMap::new());
    for fact in register.facts_of(Subject::Removals).await? {
        let Fact::Removal { at, identifier, reason, requested } = fact else { continue };
        let identifier = Some(identifier);
        groups.insert(identifier.clone(), Group { identifier, reason, requested, time: at.time, objects: Vec::new() });
    }
    if let Some(name) = removal.as_ref().filter(|_| !groups.contains_key(removal)) {
        return Err(Usage(format!("no removal in the register has the identifier \"{}\"", printable(name))).into());
    }

    // That may add SWHIDs to any page. The old tombstones lie just before those.
    let mut after = Some(Subject::Removals);
    while let Some(reader) = reader
        && after.as_ref().is_some_and(|last| last.swhid().is_none())
        && let Some(page) = register.page(&mut after).await?
    {
        translate_old_tombstones(register, reader, &page).await?;
    }

    let (mut undecided, mut removed_but_stored, mut after) = (0, 0, None);
    while let Some(mut page) = register.page(&mut after).await? {
        page.retain(|it| removal.as_ref().is_none_or(|removal| it.removals().contains(&&**removal)));
        for finding in storages.inspect(register, page, *all).await? {
            let needs_a_person = finding.awaits_decision() || finding.awaits_deletion();
            if !needs_a_person && (!all || finding.history.state() == State::NotWithdrawn) {
                continue;
            }
            undecided += u64::from(finding.awaits_decision());
            removed_but_stored += u64::from(finding.awaits_deletion());
            let identifier = removal.clone().or(finding.history.removals().pop().map(str::to_owned));
            let group = groups.entry(identifier.clone()).or_insert_with(|| Group { identifier, ..Group::default() });
            group.objects.push(Listed { url: url_of(&finding, reader).await?, finding });
        }
    }
    let mut groups = Vec::from_iter(groups.into_values().filter(|group| !group.objects.is_empty()));
    groups.sort_by_key(|group| (group.identifier.is_none(), group.time));
    Ok(Outcome { groups, undecided, removed_but_stored, notifications_error })
}

/// A notification names an origin only by its hash.
async fn url_of(
    Finding { history, is_stored }: &Finding,
    reader: Option<&dyn Reader>,
) -> anyhow::Result<Option<String>> {
    let origin = history.subject.swhid().filter(|swhid| swhid.kind == SwhidKind::Origin && *is_stored == Some(true));
    let (None, Some(swhid), Some(reader)) = (history.url(), origin, reader) else {
        return Ok(history.url().map(str::to_owned));
    };
    Ok(reader.find(swhid).await?.iter().flatten().find_map(|origin| Some(origin.origin_url()?.to_string())))
}
