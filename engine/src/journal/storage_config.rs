//! The keys of `cls: storage`.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use replay_common::Usage;
use replay_common::settings::{ConfigError, Section, Setting};
use replay_storage::{Pipeline, Range, Reader, Registry};

#[derive(Debug)]
pub struct StorageConfig {
    /// Only its backend is used.
    pub storage: Pipeline,
    pub share: Share,
    pub checkpoint: Option<PathBuf>,
}

impl StorageConfig {
    pub(super) fn read(keys: &mut Section, registry: &Registry) -> Result<Self, ConfigError> {
        let storage = Pipeline::read(keys.required("storage")?, registry)?;
        let share = match keys.optional::<Setting>("share")? {
            Some(setting) => setting.parse("a share such as 3/16, from 1/16 to 16/16", Share::parse)?,
            None => Share { number: 1, count: 1 },
        };
        Ok(Self { storage, share, checkpoint: keys.optional("checkpoint")? })
    }

    /// It does not wait out outages.
    pub fn reader(&self) -> anyhow::Result<Arc<dyn Reader>> {
        let cannot = || Usage(format!("`journal_client.storage` cannot give its objects back: {}", self.describe()));
        Ok(self.storage.open_reader()?.ok_or_else(cannot)?)
    }

    /// Its backend, without secrets.
    pub fn describe(&self) -> String {
        self.storage.describe().pop().unwrap_or_default()
    }
}

/// One of `count` parts of the work, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    number: u32,
    count: u32,
}

impl Share {
    fn parse(text: &str) -> Option<Self> {
        let (number, count) = text.split_once('/')?;
        let (number, count) = (number.trim().parse().ok()?, count.trim().parse().ok()?);
        (1..=count).contains(&number).then_some(Self { number, count })
    }

    pub(super) fn range(self) -> Range {
        Range::ALL.part(self.number - 1, self.count)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_count_from_one() {
        assert_eq!(Share::parse("1/1").map(Share::range), Some(Range::ALL));
        assert_eq!(Share::parse("16 / 16").map(Share::range), Some(Range { first: 15 << 60, last: u64::MAX }));
        assert_eq!(["0/16", "17/16", "3", "0/0", "-1/2", "1/2/3"].map(Share::parse), [None; 6]);
    }
}
