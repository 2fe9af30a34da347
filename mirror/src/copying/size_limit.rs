//! Makes room for a record that the source took and its copy refuses. The limit counts compressed bytes, and the copy
//! has another compression, and the stamp.

use std::time::Duration;

use rdkafka::message::BorrowedMessage;
use replay_common::Error;

use crate::copies::PartitionPair;
use crate::running_link::RunningLink;
use crate::stamp;

const LIMIT: &str = "max.message.bytes";
/// For the framing of a batch.
const OVERHEAD: usize = 1024;
/// Brokers learn of a change a moment after their controller has answered.
const SETTLING: Duration = Duration::from_secs(1);

/// Returns false if the limit stays, as one does that was set below the source's.
pub(super) fn raise(running: &RunningLink, pair: &PartitionPair, record: &BorrowedMessage<'_>) -> Result<bool, Error> {
    let (source, target) = (&pair.source.topic, &pair.target.topic);
    let original = running.sides.source.admin()?.describe(&[source])?.remove(source);
    let admin = running.sides.target.admin()?;
    let (Some(original), Some(mut copy)) = (original, admin.describe(&[target])?.remove(target)) else {
        return Ok(false);
    };
    let size = stamp::size_with_stamp(record);
    // Compression makes random bytes slightly larger.
    let needed = (size + size / 100 + OVERHEAD).next_power_of_two().min(i32::MAX as usize) as i64;
    if !original.number(LIMIT).zip(copy.number(LIMIT)).is_some_and(|(its, ours)| (its..needed).contains(&ours)) {
        return Ok(false);
    }
    copy.settings.insert(LIMIT.to_owned(), needed.to_string());
    if admin.alter(target, &copy.settings)?.is_err() {
        return Ok(false);
    }
    tracing::info!("link {}: raised `{LIMIT}` of {target} to {needed}, for a record of {size} bytes", running.name);
    std::thread::sleep(SETTLING);
    Ok(true)
}
