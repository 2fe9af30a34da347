//! What each command does. A job wires the parts together and returns its result; it neither parses flags nor prints.

pub(crate) mod check;
pub(crate) mod contents;
mod context;
pub(crate) mod dump;
pub(crate) mod errors;
pub(crate) mod fill;
mod journal_group;
mod loss_check;
pub(crate) mod mirror;
pub(crate) mod offsets;
pub(crate) mod publish;
pub(crate) mod replay;
pub(crate) mod retry;
mod runner;
pub(crate) mod show;
pub(crate) mod status;
pub(crate) mod takedowns;
pub(crate) mod verify;
pub(crate) mod worker;

pub(crate) use context::JobContext;
pub(crate) use journal_group::JournalGroup;

/// Runs blocking calls, such as librdkafka's, aside from the runtime.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
