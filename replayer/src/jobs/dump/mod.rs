//! `replay dump`: the journal as it is now, into a stream file.

mod output;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use output::{Output, Sink};
use parking_lot::Mutex;
use replay_common::text::plural;
use replay_common::{Counts, Error, Tally, Vocabulary};
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::failures::Kind;
use replay_engine::handler::{Decoder, KnownMismatches};
use replay_engine::journal::kafka::{JournalScan, Reading, TopicSelector, WhenOffline};
use replay_engine::journal::{JournalSource, stream};
use replay_engine::takedowns::Takedowns;
use replay_kafka::LARGEST_MESSAGE;
use replay_model::stream::write_item_head;
use tokio::time::Instant;

use super::blocking;
use super::runner::{Runner, until_stopped};
use crate::jobs::JobContext;
use crate::takedowns::Gate;

const WORDS: Vocabulary = Vocabulary { done: "dumped", skipped: "withdrawn", ..Vocabulary::REPLAY };

pub(crate) struct Outcome {
    pub summary: String,
    pub stdout_is_taken: bool,
    /// What the file lacks, if anything.
    pub shortfall: Option<String>,
}

pub(crate) async fn run(context: &JobContext, path: &Path) -> anyhow::Result<Outcome> {
    let config = context.source.load()?;
    let (journal, replayer) = (config.journal(&context.types)?, config.replayer()?);
    // One batch at a time, so that the file keeps the order of each partition.
    let runner = Runner::start(WORDS, &journal, &replayer, 1).await?;
    let tally = runner.tally.clone();
    let decoder =
        Decoder { check_ids: false, privileged: journal.privileged, known_mismatches: KnownMismatches::default() };
    let mut expired = 0;
    let is_on_stdout = until_stopped("there is no dump", async {
        let output = Output::create(path)?;
        let gate = replayer.gate(&tally.outages).await?;
        let dumper = |scan| Arc::new(Dumper { decoder, scan, gate, sink: output.sink.clone(), tally: tally.clone() });
        match &journal.source {
            JournalSource::Stream(path) => runner.run(stream::open(path, &journal.object_types)?, dumper(None)).await?,
            JournalSource::Storage(source) => {
                let scan = runner.source(&journal, source).await?;
                runner.run(scan.read(scan.estimated_parts().await?).0, dumper(None)).await?;
            }
            JournalSource::Kafka(kafka) => {
                let wanted = TopicSelector::new(&journal, kafka, &replayer.copies);
                let scan = runner.scan(kafka, wanted, None, WhenOffline::Wait).await?;
                let dumper = dumper(Some(scan.clone()));
                tracing::info!("reading the journal twice: for its tombstones, then for its objects");
                for reading in [Reading::Tombstones, Reading::MarkingWithdrawn] {
                    runner.run(scan.read(scan.spans.clone(), reading), dumper.clone()).await?;
                }
                expired = scan.expired();
            }
        }
        let is_on_stdout = output.is_pipe();
        blocking(move || Ok(output.finish()?)).await.and(Ok(is_on_stdout))
    })
    .await?;
    drop(runner);
    let shortfall = shortfall(Counts::sum(tally.rows().values()).failed, expired);
    Ok(Outcome { summary: tally.summary(), stdout_is_taken: is_on_stdout, shortfall })
}

/// Withdrawn and removed objects do not count, as they do not belong in the file.
fn shortfall(failed: u64, expired: u64) -> Option<String> {
    let causes = [(failed, "message", "that it cannot hold"), (expired, "offset", "that retention deleted meanwhile")];
    let lacks = causes.iter().filter(|(count, ..)| *count > 0);
    let lacks: Vec<String> = lacks.map(|(count, noun, why)| format!("{} {why}", plural(*count, noun))).collect();
    (!lacks.is_empty()).then(|| format!("The file is not whole: it lacks {}.", lacks.join(", and ")))
}

struct Dumper {
    decoder: Decoder,
    scan: Option<Arc<JournalScan>>,
    gate: Option<Arc<Gate>>,
    sink: Arc<Mutex<Sink>>,
    tally: Arc<Tally>,
}

impl Dumper {
    /// Whether a person has removed the object of each message. Empty without a register.
    async fn removed(&self, batch: &Batch) -> Result<Vec<bool>, Error> {
        let Some(gate) = &self.gate else { return Ok(Vec::new()) };
        gate.holds_back(&Vec::from_iter(&batch.messages)).await
    }
}

#[async_trait]
impl Handler for Dumper {
    /// Keeps each message's own bytes, even those of an object that replay would refuse.
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let (row, started) = (self.tally.row(batch.object_type.name()), Instant::now());
        let mut undecodable = self.decoder.batch(batch)?.failures;
        undecodable.retain(|(_, failure)| matches!(failure.kind, Kind::Undecodable | Kind::BrokenRow));
        let mut undecodable = undecodable.into_iter().peekable();
        let (removed, mut items, mut count) = (self.removed(batch).await?, Vec::new(), 0);
        for (index, message) in batch.messages.iter().enumerate() {
            let failure = undecodable.next_if(|(failed, _)| *failed == index);
            if self.scan.as_ref().is_some_and(|scan| scan.is_withdrawn(message)) {
                row.skipped(1);
            } else if removed.get(index) == Some(&true) {
                row.held_back(1);
            } else if let Some((_, failure)) = failure {
                tracing::warn!("leaving out {}: {failure}", message.place());
                row.failed(failure.kind);
            } else if let Some(value) = &message.value {
                let start = items.len();
                write_item_head(batch.object_type, &mut items);
                // It would make all that follows it unreadable.
                if items.len() - start + value.len() > LARGEST_MESSAGE {
                    items.truncate(start);
                    tracing::warn!("leaving out {}: it is too large for a stream file", message.place());
                    row.failed(Kind::Refused);
                    continue;
                }
                items.extend_from_slice(value);
                count += 1;
            }
        }
        let (sink, bytes) = (self.sink.clone(), items.len());
        blocking(move || Ok(sink.lock().append(&items)?)).await?;
        row.wrote(count, bytes, started.elapsed());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_of_a_short_file_is_named() {
        assert_eq!(shortfall(0, 0), None);
        assert_eq!(
            shortfall(0, 2).unwrap(),
            "The file is not whole: it lacks 2 offsets that retention deleted meanwhile."
        );
        assert!(shortfall(1, 1).unwrap().contains("1 message that it cannot hold, and 1 offset"));
    }
}
