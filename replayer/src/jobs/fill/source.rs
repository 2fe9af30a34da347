//! What a fill asks of its journal.

use std::ops::Range;

use async_trait::async_trait;
use replay_engine::journal::Feed;
use replay_kafka::Partition;
use replay_model::ObjectType;

use super::bookmark::{Bookmark, LogMark};

/// All that the journal holds now.
pub(super) struct Plan {
    pub logs: Vec<LogMark>,
    /// A type may come several times.
    pub messages: Vec<(ObjectType, u64)>,
}

pub(super) type Expired = Box<dyn Fn() -> Vec<(Partition, Range<i64>)> + Send + Sync>;

#[async_trait]
pub(super) trait Source: Send + Sync {
    /// For [`Bookmark::journal`].
    fn identity(&self) -> &str;

    /// With `is_new`, it refuses a journal that a fill may not begin on.
    async fn plan(&self, is_new: bool) -> anyhow::Result<Plan>;

    /// Reads on from the bookmark, which it may move back. The function gives the offsets that were deleted unread.
    async fn read(&self, bookmark: &mut Bookmark) -> anyhow::Result<(Feed, Expired)>;

    /// Lets workers go on from the bookmark.
    async fn commit(&self, bookmark: &Bookmark) -> anyhow::Result<()>;
}

/// Such as `content, directory`, in one order whatever the config's.
pub(super) fn type_names(types: &[ObjectType]) -> String {
    let chosen = ObjectType::ALL.into_iter().filter(|it| types.contains(it)).map(ObjectType::name);
    if types.is_empty() { "all types".to_owned() } else { Vec::from_iter(chosen).join(", ") }
}
