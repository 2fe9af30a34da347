//! One range of one type, and how far it is read. Pure.

use std::collections::VecDeque;

use parking_lot::Mutex;
use replay_model::ObjectType;
use replay_storage::{Page, Range};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Checkpoints and fills keep it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    #[serde(rename = "type", serialize_with = "write_type", deserialize_with = "read_type")]
    pub object_type: ObjectType,
    first: u64,
    last: u64,
    /// The backend's position; `None` at the start.
    pub(super) after: Option<String>,
    pub(super) is_done: bool,
    /// The objects and the pages before that position. Pages count so that an empty one moves the commit too.
    pub offset: i64,
    /// A guess at the last offset.
    pub(super) expected: i64,
}

impl Part {
    pub(super) fn new(object_type: ObjectType, Range { first, last }: Range) -> Self {
        Self { object_type, first, last, after: None, is_done: false, offset: 0, expected: 0 }
    }

    pub(super) fn range(&self) -> Range {
        Range { first: self.first, last: self.last }
    }

    /// A guess, until it is done.
    pub fn end(&self) -> i64 {
        if self.is_done { self.offset } else { self.expected.max(self.offset.saturating_add(1)) }
    }

    pub(super) fn pass(&mut self, page: &Page) {
        self.offset = self.offset.saturating_add(page.objects.len() as i64 + 1);
        (self.after, self.is_done, self.expected) =
            (page.next.clone(), page.next.is_none(), estimate(self.offset, page));
    }
}

/// The size of a range that has so many up to the end of `page`.
pub(super) fn estimate(so_far: i64, page: &Page) -> i64 {
    if page.next.is_some() && page.done > 0.0 { (so_far as f64 / page.done).min(1e15) as i64 } else { so_far }
}

fn write_type<S: Serializer>(object_type: &ObjectType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(object_type.name())
}

fn read_type<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectType, D::Error> {
    ObjectType::from_name(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("no such type"))
}

/// A part that is being read.
pub struct PartLog {
    /// Its place among those that are read.
    pub number: usize,
    pub object_type: ObjectType,
    /// The part after the last page that is handled, and after each later one.
    pages: Mutex<(Part, VecDeque<Part>)>,
}

impl PartLog {
    pub(super) fn new(number: usize, part: Part) -> Self {
        Self { number, object_type: part.object_type, pages: Mutex::new((part, VecDeque::new())) }
    }

    pub(super) fn note_page(&self, after: Part) {
        self.pages.lock().1.push_back(after);
    }

    /// Notes that all before `offset` is stored or recorded.
    pub fn commit(&self, offset: i64) {
        let (handled, later) = &mut *self.pages.lock();
        while let Some(next) = later.pop_front_if(|next| next.offset <= offset) {
            *handled = next;
        }
    }

    /// Where a later run goes on.
    pub fn committed(&self) -> Part {
        self.pages.lock().0.clone()
    }
}

#[cfg(test)]
mod tests {
    use replay_model::Origin;

    use super::*;

    #[test]
    fn a_position_counts_only_once_its_whole_page_is_committed() {
        let mut part = Part::new(ObjectType::Origin, Range::ALL);
        let log = PartLog::new(0, part.clone());
        for (count, next) in [(3, Some("a")), (0, Some("b")), (2, None)] {
            let objects = vec![Ok(Origin::from_url("u".into()).unwrap().into()); count];
            part.pass(&Page { objects, next: next.map(String::from), done: 0.5 });
            log.note_page(part.clone());
        }
        for (offset, after, is_done) in
            [(3, None, false), (4, Some("a"), false), (7, Some("b"), false), (8, None, true)]
        {
            log.commit(offset);
            assert_eq!((log.committed().after.as_deref(), log.committed().is_done), (after, is_done), "{offset}");
        }
    }
}
