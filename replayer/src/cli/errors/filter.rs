//! The flags that choose records.

use chrono::{DateTime, Utc};
use clap::Args;
use replay_model::ObjectType;

use crate::failures::{Filter, RecordName, Subjects};

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub(super) struct FilterFlags {
    /// Only these: a key, a SWHID, a time as `list` prints it, or the start of an id
    #[arg(value_name = "RECORD", value_parser = RecordName::parse)]
    names: Vec<RecordName>,

    /// Only this kind of failure, as `summary` names it (repeats)
    #[arg(long = "kind", value_name = "KIND")]
    kinds: Vec<String>,

    /// Only what failed at this time or later: 2026-01-31, 2026-01-31T08:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = crate::cli::time::parse)]
    since: Option<DateTime<Utc>>,

    /// Only what failed before this time
    #[arg(long, value_name = "TIME", value_parser = crate::cli::time::parse)]
    until: Option<DateTime<Utc>>,
}

impl FilterFlags {
    pub(super) fn into_filter(self, types: &[ObjectType], subjects: Subjects) -> Filter {
        let Self { names, kinds, since, until } = self;
        Filter { names, kinds, since, until, only_types: types.to_vec(), subjects }
    }
}
