//! Reads a few stored revisions or releases back, to see whether their names are hashes.

use replay_model::{Object, Value};

use super::Remote;
use super::wire::{self, Fields};

/// The server takes longer to return an object than to skip it.
const FEW: usize = 8;

impl Remote {
    /// The objects are of one type. A failure is no reason to write them again, so it is only logged.
    pub(super) async fn compare_names(&self, stored: Vec<&Object>) {
        let named: Vec<&Object> = stored.into_iter().filter(|object| self.hashed_names.concerns(object)).collect();
        let (route, argument) = match named.first() {
            None => return,
            Some(Object::Revision(_)) => ("revision", "revision_ids"),
            Some(_) => ("release", "releases"),
        };
        let few = || named.iter().step_by(named.len().div_ceil(FEW));
        let ids = few().filter_map(|object| object.id()).cloned().map(Value::Bin).collect();
        let reply = match self.client.call(route, wire::arguments([(argument, Value::Array(ids))])).await {
            Ok(reply) => reply,
            Err(failure) => return tracing::debug!("cannot read names back: {}", replay_common::Error::from(failure)),
        };
        for (object, found) in few().zip(reply.items()) {
            let fullname = |role| found.field(role).field("fullname").bytes();
            if let Some(fullname) = fullname("author").or_else(|| fullname("committer")) {
                self.hashed_names.compare(object, fullname);
            }
        }
    }
}
