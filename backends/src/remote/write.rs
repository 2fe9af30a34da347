//! Adds a batch, clear of the faults of the server and of its backends.

use std::collections::BTreeMap;
use std::sync::Arc;

use replay_model::{Object, ObjectType, OriginVisitStatus, SkippedContent, Value};

use super::Remote;
use super::errors::Failure;
use super::wire::{self, Endpoint, Fields};
use crate::implied::{NO_VISIT_TO_TAKE_TYPE_FROM, implied_by};
use crate::{Entry, Error, ErrorKind, Reason, Refusal};

/// Beyond this, a unique violation may be the doing of the batch itself.
const RACES_IN_A_ROW: u32 = 3;

impl Remote {
    pub(super) async fn store(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let mut refusals = Vec::new();
        let mut pending = Vec::with_capacity(batch.len());
        for (index, entry) in batch.iter().enumerate() {
            match self.complete(entry).await? {
                Ok(entry) => pending.push((index, entry)),
                Err(why) => refusals.push(Refusal::new(index, Reason::Unacceptable, why)),
            }
        }
        while !pending.is_empty() {
            let objects: Vec<&Object> = pending.iter().map(|(_, entry)| &**entry).collect();
            let Err(failure) = self.send_with_implied(objects).await else {
                self.flush().await?;
                break;
            };
            let before = refusals.len();
            pending.retain(|(index, entry)| {
                let Some((reason, why)) = failure.blames(entry) else { return true };
                refusals.push(Refusal::new(*index, reason, why));
                false
            });
            if refusals.len() == before {
                self.rule_out_the_server(&failure).await?;
                return Err(failure.into());
            }
        }
        refusals.sort_by_key(|refusal| refusal.index);
        Ok(refusals)
    }

    /// A server with a broken config raises for every call what a bad object would, so see if an empty call passes.
    pub(super) async fn rule_out_the_server(&self, failure: &Failure) -> Result<(), Error> {
        if failure.kind() == ErrorKind::Refused { self.flush().await } else { Ok(()) }
    }

    /// The object as it is to be sent, or why it cannot be.
    async fn complete(&self, entry: &Entry) -> Result<Result<Entry, String>, Error> {
        let Some(status) = entry.as_origin_visit_status().filter(|status| status.visit_type.is_none()) else {
            return Ok(implied_by(entry).map(|_| entry.clone()));
        };
        // A PostgreSQL server finds the type itself only if the visit has a status already.
        Ok(match self.visit_type(status).await? {
            None => Err(NO_VISIT_TO_TAKE_TYPE_FROM.to_owned()),
            visit_type => Ok(Arc::new(OriginVisitStatus { visit_type, ..status.clone() }.into())),
        })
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
        // A dying Cassandra, which does keep the field, gives the same error. It would fail here too.
        if self.stored_origins([url]).await?.is_empty() {
            return sent;
        }
        self.send(ObjectType::SkippedContent, &[&SkippedContent { origin: None, ..content.clone() }.into()]).await
    }

    async fn send(&self, object_type: ObjectType, objects: &[&Object]) -> Result<Value, Failure> {
        let endpoint = Endpoint::of(object_type);
        let mut lost_races = 0;
        loop {
            match self.client.call(endpoint.route, endpoint.body(objects)).await {
                // Another writer has just committed one of our rows, which the server will now find and skip.
                Err(failure) if failure.class() == Some("UniqueViolation") && lost_races < RACES_IN_A_ROW => {
                    lost_races += 1;
                }
                reply => return reply,
            }
        }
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
