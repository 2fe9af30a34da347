//! `takedowns scan`: notes what a worker would, from outside the group and without storing anything.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use replay_common::{Tally, Usage, Vocabulary};
use replay_engine::batches::{Batch, Halt, Handler};
use replay_engine::handler::Decoder;
use replay_engine::journal::JournalSource;
use replay_engine::journal::kafka::{Reading, TopicSelector, WhenOffline};
use replay_engine::takedowns::Takedowns;
use tokio::time::Instant;

use super::setup::Setup;
use crate::jobs::JobContext;
use crate::jobs::runner::{Runner, until_stopped};
use crate::takedowns::Gate;

const WORDS: Vocabulary = Vocabulary { done: "read", ..Vocabulary::REPLAY };

/// Gives the summary.
pub(crate) async fn run(context: &JobContext, since: Option<DateTime<Utc>>) -> anyhow::Result<String> {
    let setup = Setup::read(context)?;
    let (journal, replayer) = (setup.config.journal(&context.types)?, &setup.replayer);
    let JournalSource::Kafka(kafka) = &journal.source else {
        return Err(Usage("only a `journal_client` with `cls: kafka` has tombstones".into()).into());
    };
    let decoder = context.decoder(&journal, replayer)?;
    let runner = Runner::start(WORDS, &journal, replayer, 2).await?;
    let (tally, outages) = (runner.tally.clone(), runner.tally.outages.clone());
    until_stopped("the register may lack tombstones", async {
        setup.register.create_if_absent().await?;
        // First, so that a later message with one of their objects is noticed.
        if let Some(notifications) = setup.notifications()? {
            notifications.read(true).await?;
        }
        let gate = Gate::open(&setup.register.config, replayer.deadlines.call, &outages).await?;
        let wanted = TopicSelector::new(&journal, kafka, &replayer.copies);
        let scan = runner.scan(kafka, wanted, since, WhenOffline::Wait).await?;
        runner
            .run(scan.read(scan.spans.clone(), Reading::Everything), Arc::new(Scanner { decoder, gate, tally }))
            .await?;
        Ok(())
    })
    .await?;
    Ok(runner.tally.summary())
}

struct Scanner {
    decoder: Decoder,
    gate: Arc<Gate>,
    tally: Arc<Tally>,
}

#[async_trait]
impl Handler for Scanner {
    fn foresee(&self, batch: &Batch) {
        self.gate.foresee(batch);
    }

    async fn handle(&self, batch: &Batch) -> Result<(), Halt> {
        let (decoded, started) = (self.decoder.batch(batch)?, Instant::now());
        self.gate.note(batch, &decoded.with_messages(batch)).await?;
        let (row, tombstones) =
            (self.tally.row(batch.object_type.name()), batch.messages.iter().filter(|it| it.value.is_none()).count());
        row.wrote(batch.messages.len() - tombstones, 0, started.elapsed());
        row.skipped(tombstones);
        Ok(())
    }
}
