//! Adds a batch, and works around the known faults of the server and of its backends.

use std::collections::BTreeMap;

use replay_common::retry::{at_once, retry};
use replay_common::{Error, ErrorKind};
use replay_model::{Object, ObjectType, SkippedContent, Value};
use replay_storage::{CheckedBatch, Entry, Refusal, implied_by};

use super::Remote;
use super::errors::Failure;
use super::wire::{self, Endpoint, Fields};

/// Beyond this, a unique violation may be the doing of the batch itself.
const RACES_IN_A_ROW: usize = 3;

impl Remote {
    pub(super) async fn store(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let mut batch = CheckedBatch::new(batch);
        // A PostgreSQL server finds the type itself only if the visit has a status already.
        let mut types = Vec::new();
        for status in batch.untyped_statuses() {
            types.push(self.visit_type(status).await?);
        }
        batch.set_visit_types(types);
        while !batch.objects().is_empty() {
            let objects: Vec<&Object> = batch.objects().iter().map(|entry| &**entry).collect();
            let Err(failure) = self.send_with_implied(objects).await else {
                self.flush().await?;
                break;
            };
            let before = batch.objects().len();
            batch.refuse(|object| failure.blames(object));
            if batch.objects().len() == before {
                self.rule_out_the_server(&failure).await?;
                return Err(failure.into());
            }
        }
        Ok(batch.into_refusals())
    }

    /// A server with a broken config raises for every call what a bad object would, so see if an empty call passes.
    pub(super) async fn rule_out_the_server(&self, failure: &Failure) -> Result<(), Error> {
        if failure.kind() == ErrorKind::Refused { self.flush().await } else { Ok(()) }
    }

    async fn send_with_implied(&self, objects: Vec<&Object>) -> Result<(), Failure> {
        for implied in implied(&objects).values() {
            self.send_all(implied.iter().collect()).await?;
        }
        self.send_all(objects).await
    }

    async fn send_all(&self, mut objects: Vec<&Object>) -> Result<(), Failure> {
        let Some(object_type) = objects.first().map(|object| object.object_type()) else { return Ok(()) };
        // In one order everywhere, so that concurrent calls do not deadlock.
        objects.sort_by_cached_key(|object| object.key());
        // The server takes repeats of these two, and which one stays is its backend's rule.
        if !matches!(object_type, ObjectType::OriginVisit | ObjectType::OriginVisitStatus) {
            objects.dedup_by_key(|object| object.key());
        }
        let turn = match object_type {
            ObjectType::Revision | ObjectType::Release => Some(self.persons_turn.lock().await),
            ObjectType::Snapshot => Some(self.branches_turn.lock().await),
            _ => None,
        };
        if object_type != ObjectType::SkippedContent {
            let reply = self.send(object_type, &objects).await?;
            drop(turn);
            let added = reply.field(&format!("{object_type}:add")).number();
            if object_type.has_persons() && added != i64::try_from(objects.len()).ok() {
                self.compare_names(objects).await;
            }
            return Ok(());
        }
        // A PostgreSQL server silently drops all that follows a stored one in a call.
        for object in objects {
            if is_empty_map(&self.send_skipped(object).await?) {
                // The server's buffer would join them into one call again.
                self.flush().await?;
            }
        }
        Ok(())
    }

    /// A PostgreSQL server fails on a skipped content whose origin it knows. It never returns that field anyway.
    async fn send_skipped(&self, object: &Object) -> Result<Value, Failure> {
        let sent = self.send(ObjectType::SkippedContent, &[object]).await;
        let (Err(failure), Some(content)) = (&sent, object.as_skipped_content()) else { return sent };
        let (Some("InternalServerError"), Some(url)) = (failure.class(), &content.origin) else { return sent };
        // A failing Cassandra gives the same error, but does store `origin`. Its lookup would fail too.
        if self.stored_origins([url]).await?.is_empty() {
            return sent;
        }
        self.send(ObjectType::SkippedContent, &[&SkippedContent { origin: None, ..content.clone() }.into()]).await
    }

    async fn send(&self, object_type: ObjectType, objects: &[&Object]) -> Result<Value, Failure> {
        let endpoint = Endpoint::of(object_type);
        // Another writer has just committed one of our rows, which the server will now find and skip.
        let lost_a_race = |failure: &Failure| failure.class() == Some("UniqueViolation");
        retry(at_once(RACES_IN_A_ROW, lost_a_race), || self.client.call(endpoint.route, endpoint.body(objects))).await
    }

    /// If the server has a `buffer` step, nothing is durable before this.
    async fn flush(&self) -> Result<(), Error> {
        let written = self.client.call("flush", wire::arguments([])).await.map_err(Failure::without_objects)?;
        if matches!(written, Value::Map(counts) if counts.iter().any(|(_, count)| count.number() > Some(0))) {
            self.buffer_warning.call_once(|| {
                tracing::warn!(
                    "the RPC server at {} buffers writes, and may lose some unless it runs as one process with one \
                     thread; remove the `buffer` step from the server's config",
                    self.client.url()
                );
            });
        }
        Ok(())
    }
}

fn is_empty_map(reply: &Value) -> bool {
    matches!(reply, Value::Map(entries) if entries.is_empty())
}

/// The origins, authorities and fetchers that must be stored first, by type.
fn implied(objects: &[&Object]) -> BTreeMap<ObjectType, Vec<Object>> {
    let mut by_type = BTreeMap::<_, Vec<_>>::new();
    for object in objects.iter().flat_map(|object| implied_by(object).unwrap_or_default()) {
        by_type.entry(object.object_type()).or_default().push(object);
    }
    by_type
}
