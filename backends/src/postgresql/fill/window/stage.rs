//! The first step of a window: its objects go to the scratch folder. These calls block.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::io;

use replay_storage::Entry;

use super::frames::{self, Frames};
use crate::postgresql::columns::RowSink;
use crate::postgresql::fill::dictionary::Questions;
use crate::postgresql::fill::keys::{Dictionary, KeyHasher, type_in};
use crate::postgresql::fill::scratch::Scratch;
use crate::postgresql::fill::state::State;
use crate::postgresql::tables::Table;
use crate::postgresql::wire::Field;

pub(in crate::postgresql::fill) struct Stage {
    pub(in crate::postgresql::fill) scratch: Scratch,
    pub(super) memory: usize,
    /// As before the window.
    pub(super) state: State,
    pub(super) objects: BTreeMap<Dictionary, Staged>,
}

/// The objects of one dictionary, in the order in which they came.
pub(super) struct Staged {
    pub(super) frames: Frames,
    pub(super) questions: Questions,
}

impl Stage {
    pub(in crate::postgresql::fill) fn new(scratch: Scratch, memory: usize, state: State) -> Self {
        Self { scratch, memory, state, objects: BTreeMap::new() }
    }

    /// After an error, the window is of no use.
    pub(super) fn add(&mut self, dictionary: Dictionary, objects: &[Entry]) -> io::Result<()> {
        let staged = match self.objects.entry(dictionary) {
            Occupied(staged) => staged.into_mut(),
            Vacant(place) => place.insert(Staged {
                frames: Frames::new(&self.scratch.folder)?,
                questions: Questions::new(&self.scratch.folder, self.memory, self.state.next_id(dictionary))?,
            }),
        };
        let mut sink = Sink { staged, hasher: self.state.hasher, outcome: Ok(()) };
        objects.iter().for_each(|object| frames::rows_of(object, &mut sink));
        sink.outcome
    }
}

struct Sink<'a> {
    staged: &'a mut Staged,
    hasher: KeyHasher,
    outcome: io::Result<()>,
}

impl RowSink for Sink<'_> {
    type Place = ();

    fn take(&mut self, table: Table, fields: &[&dyn Field]) {
        let Staged { frames, questions } = self.staged;
        if self.outcome.is_ok() {
            self.outcome = frames.push(table, fields).and_then(|fields| match type_in(table) {
                Some(_) => questions.ask(self.hasher.key(table, fields)),
                None => Ok(()),
            });
        }
    }
}
