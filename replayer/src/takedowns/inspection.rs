//! Asks a storage and an object storage whether they hold the register's subjects.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::try_join_all;
use replay_common::Error;
use replay_contents::{Condition, Stores};
use replay_model::{Object, SwhidKind};
use replay_storage::objstorage::FileId;
use replay_storage::{Reader, Stored};

use super::fact::Fact;
use super::history::{History, State};
use super::register::Register;
use super::subject::Subject;

pub(crate) struct Finding {
    pub history: History,
    /// `None` if the storage cannot tell, or was not asked.
    pub is_stored: Option<bool>,
}

impl Finding {
    pub(crate) fn awaits_decision(&self) -> bool {
        self.history.state() == State::Undecided && self.is_stored != Some(false)
    }

    pub(crate) fn awaits_deletion(&self) -> bool {
        self.history.state() == State::Removed && self.is_stored == Some(true)
    }
}

/// Where one config keeps objects.
#[derive(Default)]
pub(crate) struct Storages {
    pub graph: Graph,
    pub files: Option<Stores>,
    /// Tells it from another.
    pub address: String,
}

#[derive(Default)]
pub(crate) enum Graph {
    /// The config has no `storage`.
    #[default]
    Absent,
    Unreadable,
    Readable(Arc<dyn Reader>),
}

impl Storages {
    pub(crate) fn reader(&self) -> Option<&dyn Reader> {
        if let Graph::Readable(reader) = &self.graph { Some(&**reader) } else { None }
    }

    /// Asks for the subjects that are undecided or removed, or with `all` for each.
    pub(crate) async fn inspect(
        &self,
        register: &Register,
        histories: Vec<History>,
        all: bool,
    ) -> Result<Vec<Finding>, Error> {
        let is_asked = |it: &History| all || matches!(it.state(), State::Undecided | State::Removed);
        let swhids = Vec::from_iter(histories.iter().filter(|it| is_asked(it)).filter_map(|it| it.subject.swhid()));
        let (mut translated, mut in_graph) = (HashSet::new(), HashSet::new());
        if let Some(reader) = self.reader() {
            translated = translate_old_tombstones(register, reader, &histories).await?;
            let answers = if swhids.is_empty() { Vec::new() } else { reader.holds(&swhids).await? };
            in_graph
                .extend(swhids.into_iter().zip(answers).filter(|(_, is_stored)| *is_stored).map(|(swhid, _)| swhid));
        }
        let finding = async |history: History| {
            let is_stored = match (&history.subject, &self.graph) {
                (Subject::Object(_), _) if !is_asked(&history) => None,
                (Subject::Object(swhid), _) if in_graph.contains(swhid) || self.has_file_of(&history).await? => {
                    Some(true)
                }
                (_, Graph::Unreadable) => None,
                // A SWHID alone does not name a file.
                (Subject::Object(swhid), Graph::Absent)
                    if swhid.kind == SwhidKind::Content && history.files().next().is_none() =>
                {
                    None
                }
                (Subject::Object(_), _) | (Subject::Sha1(_), Graph::Absent) => Some(false),
                (subject, _) => translated.contains(subject).then_some(false),
            };
            Ok(Finding { history, is_stored })
        };
        try_join_all(histories.into_iter().map(finding)).await
    }

    async fn has_file_of(&self, history: &History) -> Result<bool, Error> {
        for store in self.files.iter().flat_map(|stores| &stores.0) {
            for id in Vec::from_iter(history.files()) {
                // Another file with its name stays after a removal.
                let is_other = async || matches!(store.examine(&id, None).await, Ok(Condition::Flawed(flaw)) if flaw.is_collision());
                if store.contains(&id).await? && !(history.state() == State::Removed && is_other().await) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// Copies the facts of each old tombstone to the stored contents that it names, which then stand for it. Gives the
/// subjects for which the storage could tell.
pub(crate) async fn translate_old_tombstones(
    register: &Register,
    reader: &dyn Reader,
    histories: &[History],
) -> Result<HashSet<Subject>, Error> {
    let mut translated = HashSet::new();
    for old in histories {
        let (Subject::Sha1(sha1), State::Undecided) = (&old.subject, old.state()) else { continue };
        let subject_of = |stored: Stored| stored.ok()?.swhid().map(Subject::Object);
        let found = reader.find_by_sha1(*sha1).await?;
        let contents = found.iter().flatten().flatten().filter_map(Object::as_content);
        let files = Vec::from_iter(contents.filter_map(|content| Fact::of_file(&FileId::of(content)?)));
        let Some(subjects) = found.and_then(|it| it.into_iter().map(subject_of).collect::<Option<Vec<_>>>()) else {
            continue;
        };
        for History { subject, facts } in register.histories(&subjects).await? {
            let is_of_journal = |it: &&Fact| matches!(it, Fact::Withdrawn { .. } | Fact::Written { .. });
            let own_files = files.iter().filter(|(of, _)| *of == subject).map(|(_, fact)| fact);
            let new = old.facts.iter().filter(is_of_journal).chain(own_files).filter(|it| !facts.contains(it));
            register.add(&Vec::from_iter(new.map(|it| (subject.clone(), it.clone())))).await?;
        }
        translated.insert(old.subject.clone());
    }
    Ok(translated)
}
