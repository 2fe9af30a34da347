//! The backend that lasts as long as the process, for tests and trials.

use std::collections::HashSet;
use std::sync::Mutex;

use async_trait::async_trait;
use replay_model::{ByteString, Key, Object, ObjectType, OriginVisit, OriginVisitStatus, Reference};

use crate::implied::{NO_VISIT_TO_TAKE_TYPE_FROM, implied_by};
use crate::{Access, Entry, Error, Reason, Refusal, Storage, lock};

/// Nothing reads an object back, so only keys are kept.
#[derive(Default)]
pub(crate) struct Memory(Mutex<Keys>);

#[derive(Default)]
struct Keys(HashSet<(ObjectType, Key)>);

impl Keys {
    fn contains(&self, object: &Object) -> bool {
        self.0.contains(&(object.object_type(), object.key()))
    }

    fn add(&mut self, object: &Object) -> Result<(), String> {
        let implied = implied_by(object)?;
        if let Object::OriginVisitStatus(status @ OriginVisitStatus { visit_type: None, .. }) = object
            && !self.contains(&visit_of(status))
        {
            return Err(NO_VISIT_TO_TAKE_TYPE_FROM.to_owned());
        }
        self.0.extend(implied.iter().chain([object]).map(|object| (object.object_type(), object.key().detached())));
        Ok(())
    }
}

/// An object with the key of the status's visit.
fn visit_of(status: &OriginVisitStatus) -> Object {
    let (origin, visit) = (status.origin.clone(), Some(status.visit.clone()));
    OriginVisit { origin, visit, date: status.date, visit_type: ByteString::new() }.into()
}

#[async_trait]
impl Storage for Memory {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let mut keys = lock(&self.0);
        let refusal =
            |(index, entry): (usize, &Entry)| Some(Refusal::new(index, Reason::Unacceptable, keys.add(entry).err()?));
        Ok(batch.iter().enumerate().filter_map(refusal).collect())
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let keys = lock(&self.0);
        Ok((0..batch.len()).filter(|&index| !keys.contains(&batch[index])).collect())
    }

    async fn add_references(&self, _: &[Reference]) -> Result<(), Error> {
        Ok(())
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }
}
