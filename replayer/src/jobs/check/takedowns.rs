//! Tries the takedown register and the topic of notifications, changing nothing.

use replay_common::Error;
use replay_common::text::plural;
use replay_engine::journal::KafkaConfig;
use replay_engine::takedowns::NotificationTopic;

use super::findings::{Finding, Verdict};
use super::servers::in_time;
use crate::config::ReplayerConfig;
use crate::jobs::blocking;

const SUBJECT: &str = "takedowns";

pub(super) async fn try_out(replayer: &ReplayerConfig, kafka: Option<KafkaConfig>) -> anyhow::Result<Vec<Finding>> {
    let Some(register) = replayer.register() else { return Ok(Vec::new()) };
    let exists = in_time(register.exists()).await;
    // A user may not be allowed to ask.
    let info = if exists.is_ok() { in_time(register.server_info()).await.unwrap_or_default() } else { String::new() };
    let state = exists
        .map(|exists| if exists { "the register can be read" } else { "a worker will make a new, empty register" });
    let mut findings = vec![Finding::of(SUBJECT, state)];
    findings
        .extend(risks(&info).map(|(risk, remedy)| Finding::new(SUBJECT, Verdict::Warning, risk).with_remedy(remedy)));
    if let Some((topic, kafka)) = register.config.notifications.clone().zip(kafka) {
        let memory_limit = replayer.memory_limit;
        let count = move || -> Result<u64, Error> {
            let spans = NotificationTopic::new(&topic, &kafka, memory_limit)?.spans()?;
            Ok(spans.values().map(|span| span.end.abs_diff(span.start)).sum())
        };
        findings
            .push(Finding::of("notifications", blocking(move || Ok(count())).await?.map(|it| plural(it, "message"))));
    }
    Ok(findings)
}

/// How a server with this `INFO` may lose the register, and what to do.
fn risks(info: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let has = |start: &str| info.lines().any(|line| line.starts_with(start));
    let evicts = has("maxmemory_policy:allkeys") || has("maxmemory_policy:volatile");
    let risks = [
        (
            has("aof_enabled:0"),
            "a restart of this Redis may lose decisions",
            "Set `appendonly yes` and `appendfsync always`.",
        ),
        (evicts, "this Redis may evict the register's keys", "Set `maxmemory-policy noeviction`."),
    ];
    risks.into_iter().filter(|(applies, ..)| *applies).map(|(_, risk, remedy)| (risk, remedy))
}
