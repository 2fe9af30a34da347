//! Pages of contents, directories, revisions, releases and snapshots.

use futures::{StreamExt, stream};
use replay_common::Error;
use replay_model::ObjectType;
use replay_storage::{Page, Range};

use super::partitions::Backend;
use super::{CALLS_AT_ONCE, RemoteReader, reply};

/// The first place of a page, and the depth of partition to try there.
struct Position {
    place: u64,
    depth: u32,
}

impl Position {
    /// It names the backend, as the same place holds other objects on the other.
    fn text(&self, backend: Backend) -> String {
        format!("{}.{:016x}.{}", label(backend), self.place, self.depth)
    }

    fn parse(text: &str, backend: Backend, range: Range) -> Option<Self> {
        let (place, depth) = text.strip_prefix(label(backend))?.strip_prefix('.')?.split_once('.')?;
        let position = Self { place: u64::from_str_radix(place, 16).ok()?, depth: depth.parse().ok()? };
        (range.places().contains(&position.place) && position.depth <= u64::BITS).then_some(position)
    }
}

fn label(backend: Backend) -> &'static str {
    match backend {
        Backend::Postgresql => "id",
        Backend::Cassandra => "token",
    }
}

impl RemoteReader {
    pub(super) async fn scan_partitions(
        &self,
        object_type: ObjectType,
        range: Range,
        after: Option<&str>,
    ) -> Result<Page, Error> {
        let Some(backend) = self.backend(object_type).await? else { return Ok(Page { done: 1.0, ..Page::default() }) };
        let start = match after {
            Some(text) => Position::parse(text, backend, range).ok_or_else(|| Page::bad_position(text))?,
            None => Position { place: range.first, depth: (range.last - range.first).leading_zeros() },
        };
        let stretch = match backend {
            Backend::Postgresql => self.stretch_of_ids(object_type, start.place, start.depth).await?,
            Backend::Cassandra => self.stretch_of_tokens(object_type, start.place).await?,
        };
        let page = |objects, next: Option<Position>| Page {
            objects,
            done: next.as_ref().map_or(1.0, |next| range.share_before(next.place)),
            next: next.map(|next| next.text(backend)),
        };
        let (places, keys): (Vec<_>, Vec<_>) =
            stretch.keys.iter().filter(|(place, _)| *place <= range.last).cloned().unzip();

        let mut fetched = stream::iter(self.fetches(object_type, &keys).await?).buffered(CALLS_AT_ONCE);
        let (mut objects, mut bytes, mut message) = (Vec::new(), 0, Vec::new());
        while let Some(some) = fetched.next().await {
            for found in some? {
                let stored = found.unwrap_or_else(|| reply::withheld(&keys[objects.len()]));
                message.clear();
                stored.iter().for_each(|object| object.encode_for_journal(&mut message));
                bytes += message.len();
                objects.push(stored);
                // A position cannot lie between two objects of one place.
                let following = places.get(objects.len()).filter(|place| **place != places[objects.len() - 1]);
                if let Some(&place) = following.filter(|_| bytes >= Page::BYTES) {
                    return Ok(page(objects, Some(Position { place, depth: stretch.depth })));
                }
            }
        }
        let next =
            (stretch.last < range.last).then(|| Position { place: stretch.last + 1, depth: stretch.next_depth() });
        objects.extend(stretch.unlisted.filter(|_| stretch.last <= range.last));
        Ok(page(objects, next))
    }
}
