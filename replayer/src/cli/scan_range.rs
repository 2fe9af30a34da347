//! The flags that narrow a command to a part of the topics.

use std::ops::RangeInclusive;

use chrono::{DateTime, Utc};
use clap::Args;

#[derive(Args)]
pub(super) struct ScanRange {
    /// Only the messages from this time on: 2026-01-31, 2026-01-31T08:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = crate::cli::time::parse)]
    pub since: Option<DateTime<Utc>>,

    /// Only these partitions of each topic, such as 0-63,128
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = partition_range)]
    pub partitions: Vec<RangeInclusive<i32>>,
}

fn partition_range(text: &str) -> Result<RangeInclusive<i32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("expected a partition's number, or a range such as 0-63")
}
