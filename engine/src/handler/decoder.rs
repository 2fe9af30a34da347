//! Decodes a message, and checks that it is an object that may be stored. Pure.

use std::sync::Arc;

use bytes::Bytes;
use replay_common::Error;
use replay_model::{Object, ObjectType, OriginVisit};
use replay_storage::Entry;

use super::{Decoded, KnownMismatches};
use crate::batches::Batch;
use crate::failures::{Failure, Kind};
use crate::journal::storage::broken_row_in;

#[derive(Clone)]
pub struct Decoder {
    pub check_ids: bool,
    /// Without it, anonymised objects are expected, and their ids cannot match.
    pub privileged: bool,
    pub known_mismatches: KnownMismatches,
}

impl Decoder {
    /// Fails if the operator asked for people's names, and the journal has only their hashes.
    pub fn batch(&self, batch: &Batch) -> Result<Decoded, Error> {
        let mut decoded = Decoded::default();
        for (index, message) in batch.messages.iter().enumerate() {
            let Some(value) = &message.value else { continue };
            let verdict = self.message(batch.object_type, value);
            if let Some(missing) = message.lease.topic().and_then(|topic| topic.stands_in_for.as_ref())
                && verdict.as_ref().map_or_else(|it| it.object.as_ref(), Some).is_some_and(|it| it.is_anonymised())
            {
                return Err(Error::setup(
                    format!("{} is anonymised, and the brokers list no topic {missing}", message.place()),
                    "Ask for the right to read that topic, or set `privileged: false` to store anonymised objects.",
                ));
            }
            match verdict {
                Ok(object) => {
                    decoded.objects.push(object);
                    decoded.indexes.push(index);
                }
                // It says nothing of the journal's format, and so must not end the run.
                Err(failure) if !failure.kind.is_known() && message.lease.part().is_some() => {
                    decoded.failures.push((index, Failure { kind: Kind::BrokenRow, ..failure }));
                }
                Err(failure) => decoded.failures.push((index, failure)),
            }
        }
        Ok(decoded)
    }

    pub fn message(&self, object_type: ObjectType, value: &Bytes) -> Result<Entry, Failure> {
        if let Some(problem) = broken_row_in(value) {
            return Err(Failure::new(Kind::BrokenRow, problem, None));
        }
        let object = Arc::new(Object::decode(object_type, value).map_err(|error| Failure::of_decoding(error, None))?);
        if let Some(Err(cause)) = object.as_origin_visit().map(OriginVisit::required_number) {
            return Err(Failure::new(Kind::UnnumberedVisit, cause, Some(object)));
        }
        if self.check_ids {
            self.check_id(&object)?;
        }
        Ok(object)
    }

    fn check_id(&self, object: &Entry) -> Result<(), Failure> {
        let computed = object.computed_id().map_err(|error| Failure::of_decoding(error, Some(object.clone())))?;
        let Some((stated, computed)) = object.id().zip(computed) else { return Ok(()) };
        if stated[..] == computed || (!self.privileged && object.is_anonymised()) {
            return Ok(());
        }
        match object.swhid().filter(|swhid| self.known_mismatches.contains(*swhid, computed)) {
            Some(swhid) => {
                tracing::warn!("storing {swhid} under its wrong id, as the known mismatches list it");
                Ok(())
            }
            None => {
                let cause = format!("its content hashes to {}, which is not its id", hex::encode(computed));
                Err(Failure::new(Kind::WrongId, cause, Some(object.clone())))
            }
        }
    }
}
