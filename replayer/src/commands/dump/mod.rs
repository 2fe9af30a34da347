//! `replay dump`: the journal as it is now, into a stream file.

mod output;

use std::io::{Write, stderr, stdout};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use clap::Args;
use replay_model::stream::write_item_head;
use tokio::time::Instant;

use super::blocking;
use super::job::{Job, until_stopped};
use crate::cli::Common;
use crate::config::JournalSource;
use crate::engine::{Batch, Halt, Handler};
use crate::failures::Kind;
use crate::journal::kafka::{Reading, Survey, Wanted, WhenOffline};
use crate::journal::{LARGEST_MESSAGE, stream};
use crate::lock;
use crate::pipeline::{Judge, KnownMismatches};
use crate::telemetry::text::plural;
use crate::telemetry::{Counts, Tally, Vocabulary};
use output::{Output, Sink};

const WORDS: Vocabulary = Vocabulary { done: "dumped", skipped: "withdrawn", ..Vocabulary::REPLAY };

#[derive(Args)]
pub(crate) struct Options {
    /// The stream file to write. A name that ends in .zst compresses it; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub(super) async fn run(common: &Common, options: Options) -> anyhow::Result<()> {
    let config = common.source.load()?;
    let (journal, replayer) = (config.journal(&common.types)?, config.replayer()?);
    // One batch at a time, so that the file keeps the order of each partition.
    let job = Job::start(WORDS, &journal, &replayer, 1).await?;
    let tally = job.tally.clone();
    let judge =
        Judge { check_ids: false, privileged: journal.privileged, known_mismatches: KnownMismatches::default() };
    let mut expired = 0;
    let is_on_stdout = until_stopped("there is no dump", async {
        let output = Output::create(&options.output)?;
        let dumper = |survey| Arc::new(Dumper { judge, survey, sink: output.sink.clone(), tally: tally.clone() });
        match &journal.source {
            JournalSource::Stream(path) => job.run(stream::open(path, &journal.object_types)?, dumper(None)).await?,
            JournalSource::Kafka(kafka) => {
                let (wanted, kafka) = (Wanted::new(&journal, kafka, &replayer.copies), kafka.clone());
                let (memory_limit, outages) = (replayer.memory_limit, tally.outages.clone());
                let survey =
                    blocking(move || Survey::open(&kafka, &wanted, None, WhenOffline::Wait, memory_limit, outages))
                        .await?;
                let dumper = dumper(Some(survey.clone()));
                tracing::info!("reading the journal twice: for its tombstones, then for its objects");
                for reading in [Reading::Tombstones, Reading::Sifted] {
                    job.run(survey.read(survey.spans.clone(), reading), dumper.clone()).await?;
                }
                expired = survey.expired();
            }
        }
        let is_on_stdout = output.is_pipe();
        blocking(move || Ok(output.finish()?)).await.and(Ok(is_on_stdout))
    })
    .await?;
    drop(job);
    let mut out: Box<dyn Write> = if is_on_stdout { Box::new(stderr()) } else { Box::new(stdout()) };
    writeln!(out, "{}\nDone.", tally.summary())?;
    if let Some(line) = shortfall(Counts::sum(tally.rows().values()).failed, expired) {
        writeln!(out, "{line}")?;
    }
    Ok(())
}

/// What the file lacks, if anything. Withdrawn objects do not belong in it.
fn shortfall(failed: u64, expired: u64) -> Option<String> {
    let causes = [(failed, "message", "that it cannot hold"), (expired, "offset", "that retention deleted meanwhile")];
    let lacks = causes.iter().filter(|(count, ..)| *count > 0);
    let lacks: Vec<String> = lacks.map(|(count, noun, why)| format!("{} {why}", plural(*count, noun))).collect();
    (!lacks.is_empty()).then(|| format!("The file is not whole: it lacks {}.", lacks.join(", and ")))
}

struct Dumper {
    judge: Judge,
    survey: Option<Arc<Survey>>,
    sink: Arc<Mutex<Sink>>,
    tally: Arc<Tally>,
}

#[async_trait]
impl Handler for Dumper {
    /// Keeps each message's own bytes, even those of an object that replay would refuse.
    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let (row, started) = (self.tally.row(batch.object_type.name()), Instant::now());
        let mut undecodable = self.judge.batch(batch)?.failures;
        undecodable.retain(|(_, failure)| failure.kind == Kind::Undecodable);
        let mut undecodable = undecodable.into_iter().peekable();
        let (mut items, mut count) = (Vec::new(), 0);
        for (index, message) in batch.messages.iter().enumerate() {
            let failure = undecodable.next_if(|(failed, _)| *failed == index);
            if self.survey.as_ref().is_some_and(|survey| survey.is_withdrawn(message)) {
                row.skipped(1);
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
        blocking(move || Ok(lock(&sink).append(&items)?)).await?;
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
