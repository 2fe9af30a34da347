//! The second step of a window: which objects are new, and then which of the rows that those share. It blocks.

use std::io;

use super::frames::Frames;
use super::stage::{Stage, Staged};
use crate::postgresql::fill::dictionary::{Questions, Resolved};
use crate::postgresql::fill::keys::{Dictionary, type_in};
use crate::postgresql::fill::scratch::Scratch;
use crate::postgresql::fill::state::State;
use crate::postgresql::tables::Table;

/// Staged objects, with an answer for each, and one for each shared row of those that are new.
pub(super) struct Deduplicated {
    pub(super) frames: Frames,
    pub(super) objects: Resolved,
    pub(super) shared: Option<Resolved>,
}

/// Also returns the state as it is once the window is stored. `report` gets the share that is done, and may stop the work.
pub(super) fn run(
    Stage { scratch, memory, mut state, mut objects }: Stage,
    report: impl Fn(f64) -> io::Result<()>,
) -> io::Result<(Vec<Deduplicated>, State)> {
    objects.values_mut().try_for_each(|staged| staged.frames.flush().and(staged.questions.close()))?;
    let total: u64 = objects.values().map(|staged| staged.frames.size).sum();
    let (mut all, mut done) = (Vec::new(), 0);
    for (dictionary, Staged { frames, questions }) in objects {
        // Three passes, taken to be of one length.
        let report =
            |pass: f64, share: f64| report((done as f64 + frames.size as f64 * (pass + share) / 3.0) / total as f64);
        let objects = resolve(questions, dictionary, &scratch, &mut state, |share| report(0.0, share))?;
        let mut shared = None;
        if let Some(dictionary) = dictionary.shared() {
            let mut questions = Questions::new(&scratch.folder, memory, state.next_id(dictionary))?;
            let (mut answers, mut is_new) = (objects.answers(), false);
            let ask = |table, fields: &[u8]| {
                match type_in(table) {
                    Some(_) => is_new = answers.next()?.is_new,
                    None if is_new && table != Table::Parent => questions.ask(state.hasher.key(table, fields))?,
                    None => {}
                }
                Ok(())
            };
            frames.read(|share| report(1.0, share), ask)?;
            drop(answers);
            shared = Some(resolve(questions, dictionary, &scratch, &mut state, |share| report(2.0, share))?);
        }
        done += frames.size;
        all.push(Deduplicated { frames, objects, shared });
    }
    Ok((all, state))
}

fn resolve(
    questions: Questions,
    dictionary: Dictionary,
    scratch: &Scratch,
    state: &mut State,
    report: impl FnMut(f64) -> io::Result<()>,
) -> io::Result<Resolved> {
    let known = scratch.segments_of(dictionary, state);
    let write = |path: &_| questions.resolve(&known, path, report).map(|resolved| (resolved.segment_size, resolved));
    let resolved = scratch.add_segment(dictionary, &mut state.segments, write)?;
    state.next_ids.insert(dictionary, resolved.next_id);
    Ok(resolved)
}
