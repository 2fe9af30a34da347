//! The writes that are under way in the whole fleet, so that a removal can wait for those that did not know of it.
//!
//! A writer announces a write, and then reads the register's changes. A removal adds its decision, and then looks for
//! announcements. So either the writer sees the decision, or the removal sees the writer.

use std::time::Duration;

use redis::Pipeline;
use replay_common::text::{plural, printable};
use replay_common::{Error, Outages};
use tokio::time::{Instant, sleep};

use super::register::{PREFIX, Register, SERVER, mark, millis};

const POLL: Duration = Duration::from_millis(100);
const FIRST_NOTICE: Duration = Duration::from_secs(2);
const NOTICE_INTERVAL: Duration = Duration::from_secs(30);
/// For a request that was sent just before its deadline to reach the storage.
const GRACE: Duration = Duration::from_secs(5);

/// The key of one write. It expires by itself if its writer dies.
pub(super) struct Announcement(String);

fn index() -> String {
    format!("{PREFIX}:writes")
}

impl Announcement {
    pub(super) fn new() -> Self {
        Self(format!("{PREFIX}:write:{}", mark()))
    }

    /// The commands that make or renew it, for a write that is given up after `deadline`.
    pub(super) fn lasting(&self, deadline: Duration) -> Pipeline {
        let (writer, mut commands) =
            (format!("process {} on {}", std::process::id(), whoami::hostname().unwrap_or_default()), redis::pipe());
        commands
            .pset_ex(&self.0, writer, millis(deadline.saturating_add(GRACE)))
            .ignore()
            .sadd(index(), &self.0)
            .ignore();
        commands
    }

    pub(super) fn withdrawal(&self) -> Pipeline {
        let mut commands = redis::pipe();
        commands.del(&self.0).ignore().srem(index(), &self.0).ignore();
        commands
    }
}

/// Returns once each write that is under way now has ended, or has passed its deadline.
pub(crate) async fn wait_for_earlier_writes(register: &Register, outages: &Outages) -> Result<(), Error> {
    let (mut keys, mut notice_at) =
        (outages.retry(SERVER, || announced(register)).await?, Instant::now() + FIRST_NOTICE);
    loop {
        let left = outages.retry(SERVER, || unexpired(register, &keys)).await?;
        let Some((_, writer, longest)) = left.iter().max_by_key(|(.., millis)| *millis) else { return Ok(()) };
        if Instant::now() >= notice_at {
            let (writes, writer, seconds) = (plural(left.len() as u64, "write"), printable(writer), longest / 1000 + 1);
            tracing::info!(
                "waiting for {writes} from before the decision, such as by {writer}: at most {seconds} s more"
            );
            notice_at += NOTICE_INTERVAL;
        }
        keys = left.into_iter().map(|(key, ..)| key).collect();
        sleep(POLL).await;
    }
}

/// Forgets the writes of workers that died.
pub(super) async fn tidy(register: &Register) -> Result<(), Error> {
    unexpired(register, &announced(register).await?).await.map(drop)
}

async fn announced(register: &Register) -> Result<Vec<String>, Error> {
    register.ask::<(Vec<String>,)>(redis::pipe().smembers(index())).await.map(|(keys,)| keys)
}

/// Each with its writer, and the milliseconds that it has left. The others leave the index.
async fn unexpired(register: &Register, keys: &[String]) -> Result<Vec<(String, String, i64)>, Error> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let mut commands = redis::pipe();
    for key in keys {
        commands.get(key).pttl(key);
    }
    let answers: Vec<(Option<String>, i64)> = register.ask(&commands).await?;
    let (mut left, mut ended) = (Vec::new(), Vec::new());
    for (key, (writer, millis)) in keys.iter().zip(answers) {
        match writer {
            Some(writer) => left.push((key.clone(), writer, millis)),
            None => ended.push(key),
        }
    }
    if !ended.is_empty() {
        register.ask::<()>(redis::pipe().srem(index(), ended)).await?;
    }
    Ok(left)
}
