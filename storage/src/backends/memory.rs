//! `cls: memory`.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section};
use replay_model::{ByteString, Key, Object, ObjectType, OriginVisitStatus, Reference};

use crate::{Access, BackendFactory, Check, CheckedBatch, Entry, Refusal, Storage, implied_by};

/// The backend that lasts as long as the process, for tests. Nothing reads an object back, so only keys are kept.
#[derive(Default)]
pub struct Memory(Mutex<HashSet<(ObjectType, Key)>>);

#[async_trait]
impl Storage for Memory {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let (mut keys, mut batch) = (self.0.lock(), CheckedBatch::new(batch));
        let has_visit = |status: &OriginVisitStatus| keys.contains(&(ObjectType::OriginVisit, status.visit_key()));
        let visit_type = |status| has_visit(status).then(ByteString::new);
        batch.set_visit_types(batch.untyped_statuses().into_iter().map(visit_type).collect());
        for object in batch.objects() {
            let implied = implied_by(object).unwrap_or_default();
            keys.extend(implied.iter().chain([&**object]).map(|it| (it.object_type(), it.key().detached())));
        }
        Ok(batch.into_refusals())
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let keys = self.0.lock();
        Ok((0..batch.len()).filter(|&index| !keys.contains(&key_of(&batch[index]))).collect())
    }

    async fn add_references(&self, _: &[Reference]) -> Result<(), Error> {
        Ok(())
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }
}

fn key_of(object: &Object) -> (ObjectType, Key) {
    (object.object_type(), object.key())
}

impl BackendFactory for Memory {
    fn read(_: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self::default())
    }

    fn describe(&self) -> String {
        String::new()
    }

    fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(Self::default()))
    }

    fn check(&self, _: bool) -> Check<'_> {
        Box::pin(async { Ok("it keeps nothing after the run") })
    }

    fn is_durable(&self) -> bool {
        false
    }
}
