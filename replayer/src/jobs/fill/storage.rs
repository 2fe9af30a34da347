//! Another storage as the journal of a fill. The bookmark takes the place of its checkpoint.

use std::sync::Arc;

use async_trait::async_trait;
use replay_engine::journal::Feed;
use replay_engine::journal::storage::StorageScan;

use super::bookmark::{Bookmark, LogMark};
use super::source::{Expired, Plan, Source};

pub(super) struct StorageSource(pub Arc<StorageScan>);

#[async_trait]
impl Source for StorageSource {
    fn identity(&self) -> &str {
        &self.0.identity
    }

    async fn plan(&self, _: bool) -> anyhow::Result<Plan> {
        self.0.check().await?;
        let parts = self.0.estimated_parts().await?;
        let messages = parts.iter().map(|part| (part.object_type, part.end().unsigned_abs())).collect();
        Ok(Plan { logs: parts.into_iter().map(LogMark::of_part).collect(), messages })
    }

    async fn read(&self, bookmark: &mut Bookmark) -> anyhow::Result<(Feed, Expired)> {
        self.0.check().await?;
        Ok((self.0.read(bookmark.logs.iter().filter_map(|log| log.part.clone()).collect()).0, Box::new(Vec::new)))
    }

    async fn commit(&self, _: &Bookmark) -> anyhow::Result<()> {
        Ok(())
    }
}
