//! The facts that a worker takes from the journal.

use async_trait::async_trait;
use replay_common::Error;
use replay_engine::batches::Batch;
use replay_engine::journal::{FileMessage, Log, Message};
use replay_engine::takedowns::{Takedowns, Withdrawn, owner_of_message};
use replay_model::ObjectType;
use replay_storage::Entry;
use replay_storage::objstorage::FileId;

use super::fact::{Fact, Place};
use super::gate::Gate;
use super::register::SERVER;
use super::subject::Subject;

fn place_of(Message { lease, offset, time, .. }: &Message) -> Option<Place> {
    let Log::Topic { partition, .. } = &lease.log else { return None };
    Some(Place { topic: partition.topic.clone(), partition: partition.index, offset: *offset, time: *time })
}

fn of_tombstone(message: &Message) -> Option<(Subject, Fact)> {
    let (withdrawn, at, object_type) = (message.withdrawn()?, place_of(message)?, message.object_type.to_string());
    let by_place = Subject::Message(at.to_string());
    Some(match withdrawn {
        Withdrawn::Object(swhid, url) => (Subject::Object(swhid), Fact::Withdrawn { at, object_type, url }),
        Withdrawn::Content(sha1) => (Subject::Sha1(sha1), Fact::Withdrawn { at, object_type, url: None }),
        Withdrawn::Part(object) => (by_place, Fact::PartWithdrawn { at, object }),
        Withdrawn::Unknown(key) => (by_place, Fact::Unreadable { at, problem: format!("a tombstone of a {key}") }),
    })
}

fn file_of_tombstone(message: &Message) -> Option<(Subject, Fact)> {
    let key = message.key.as_deref().filter(|_| message.object_type == ObjectType::Content)?;
    Fact::of_file(&FileMessage::decode(&key.to_vec().into()).ok()?.id)
}

#[async_trait]
impl Takedowns for Gate {
    /// A later batch may have the object again, and may end before this one has noted its tombstone.
    fn foresee(&self, batch: &Batch) {
        self.learn(batch.messages.iter().filter_map(of_tombstone).map(|(subject, _)| subject));
    }

    async fn note(&self, batch: &Batch, objects: &[(&Message, &Entry)]) -> Result<(), Error> {
        let mut facts = Vec::from_iter(batch.messages.iter().filter_map(of_tombstone));
        facts.extend(batch.messages.iter().filter_map(file_of_tombstone));
        for (message, object) in objects {
            let written = |subject| {
                Some((subject, Fact::Written { at: place_of(message)?, object_type: message.object_type.to_string() }))
            };
            let known = facts.len();
            facts.extend(self.known_names(object).filter_map(written));
            if facts.len() > known {
                facts.extend(object.as_content().and_then(FileId::of).as_ref().and_then(Fact::of_file));
            }
        }
        self.outages.retry(SERVER, || self.register.add(&facts)).await
    }

    async fn holds_back(&self, messages: &[&Message]) -> Result<Vec<bool>, Error> {
        let owners = Vec::from_iter(messages.iter().map(|it| owner_of_message(it.object_type, it.value.as_ref()?)));
        if owners.is_empty() { Ok(Vec::new()) } else { self.outages.retry(SERVER, || self.removed(&owners)).await }
    }
}
