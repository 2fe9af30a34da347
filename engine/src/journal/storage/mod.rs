//! `cls: storage`: the objects of a storage as a journal.
//!
//! Each type is cut into a few [`Part`]s, which are logs to the engine. Their offsets count objects and pages, and
//! mean nothing to a later run: what a [`Checkpoint`] keeps is the backend's position after the last page that is handled.

mod checkpoint;
mod message;
mod part;

use std::sync::Arc;
use std::time::Duration;

pub use checkpoint::Checkpoint;
pub(crate) use message::broken_row_in;
pub use part::{Part, PartLog};
use replay_common::{Error, ErrorKind, Outages, Usage};
use replay_model::ObjectType;
use replay_storage::{Ability, Access, Range, Reader, RetryingReader};
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;

use super::{Event, Feed, Item, JournalConfig, Lease, Log, Message, Start, StorageConfig};

/// Of one type, read at once.
const PARTS: u32 = 4;

pub struct StorageScan {
    pub reader: Arc<dyn Reader>,
    /// Tells it from any other journal.
    pub identity: String,
    pub types: Vec<ObjectType>,
    /// Of this process.
    pub range: Range,
    privileged: bool,
}

impl StorageScan {
    /// Contacts no server. `deadline` is for one call.
    pub fn new(
        journal: &JournalConfig,
        config: &StorageConfig,
        deadline: Duration,
        outages: Outages,
    ) -> anyhow::Result<Arc<Self>> {
        let (inner, types) = (config.reader()?, ObjectType::or_all(&journal.object_types).to_vec());
        let lacking = types.iter().filter_map(|it| Some(format!("{it} ({})", inner.lacks(Ability::Scan, *it)?)));
        if let Some(lacking) = lacking.reduce(|all, next| format!("{all}, {next}")) {
            let why = format!("`journal_client.storage` cannot list {lacking}: name the others in `object_types`");
            return Err(Usage(why).into());
        }
        let (names, privileged) = (Vec::from_iter(types.iter().map(|it| it.name())), journal.privileged);
        let identity = format!(
            "share {} of {} in {}, {}privileged",
            config.share,
            if types == ObjectType::ALL { "all types".to_owned() } else { names.join(", ") },
            config.storage.address(),
            if privileged { "" } else { "not " }
        );
        let reader = Arc::new(RetryingReader { inner, server: "the source", deadline, outages });
        Ok(Arc::new(Self { reader, identity, types, range: config.share.range(), privileged }))
    }

    /// Waits for its server.
    pub async fn check(&self) -> Result<(), Error> {
        self.reader.check(Access::Read).await.map_err(|error| error.context("`journal_client.storage`"))
    }

    /// Those of `types` that it can list, in the order of [`ObjectType::ALL`].
    pub fn parts(&self, types: &[ObjectType], range: Range) -> Vec<Part> {
        let is_read = |it: &ObjectType| types.contains(it) && self.reader.lacks(Ability::Scan, *it).is_none();
        let parts_of = |object_type| (0..PARTS).map(move |index| Part::new(object_type, range.part(index, PARTS)));
        ObjectType::ALL.into_iter().filter(is_read).flat_map(parts_of).collect()
    }

    /// All its parts, with their sizes guessed from the first page of each type.
    pub async fn estimated_parts(&self) -> Result<Vec<Part>, Error> {
        let mut parts = self.parts(&self.types, self.range);
        for of_type in parts.chunk_by_mut(|one, next| one.object_type == next.object_type) {
            let page = self.reader.scan(of_type[0].object_type, self.range, None).await?;
            let size = part::estimate(page.objects.len() as i64, &page) / i64::from(PARTS);
            of_type.iter_mut().for_each(|part| part.expected = size + 1);
        }
        Ok(parts)
    }

    /// Reads type after type. The leases are in the order of the parts.
    pub fn read(self: &Arc<Self>, parts: Vec<Part>) -> (Feed, Vec<Arc<Lease>>) {
        let lease = |(number, part)| Lease::new(Log::Storage(PartLog::new(number, part)));
        let leases = Vec::from_iter(parts.iter().cloned().enumerate().map(lease));
        let ((sender, feed), scan) = (Feed::new(), self.clone());
        let logs = Vec::from_iter(leases.iter().cloned().zip(parts));
        tokio::spawn(async move {
            tokio::select! {
                end = scan.send_all(&logs, &sender) => drop(sender.send(Event::Ended(end)).await),
                () = sender.closed() => {}
            }
        });
        (feed, leases)
    }

    async fn send_all(self: &Arc<Self>, logs: &[(Arc<Lease>, Part)], sender: &Sender<Event>) -> Result<(), Error> {
        let start =
            |(lease, part): &(Arc<Lease>, Part)| Start { lease: lease.clone(), offset: part.offset, commit: false };
        sender.send(Event::Assigned(logs.iter().map(start).collect())).await.ok();
        sender.send(Event::Ends(logs.iter().map(|(lease, part)| (lease.clone(), part.end())).collect())).await.ok();
        for of_type in logs.chunk_by(|one, next| one.1.object_type == next.1.object_type) {
            let send = |(lease, part): &(Arc<Lease>, Part)| {
                self.clone().send_part(lease.clone(), part.clone(), sender.clone())
            };
            let mut tasks = JoinSet::from_iter(of_type.iter().map(send));
            while let Some(outcome) = tasks.join_next().await {
                outcome.map_err(|error| Error::from_source(ErrorKind::Setup, &error))??;
            }
        }
        Ok(())
    }

    async fn send_part(self: Arc<Self>, lease: Arc<Lease>, mut part: Part, sender: Sender<Event>) -> Result<(), Error> {
        let (object_type, mut buffer) = (part.object_type, Vec::new());
        while !part.is_done {
            let page = self.reader.scan(object_type, part.range(), part.after.as_deref()).await;
            let page = page.map_err(|error| error.context("reading the source"))?;
            let offsets = part.offset..;
            part.pass(&page);
            let message = |(stored, offset)| {
                let value = Some(message::of(stored, self.privileged, &mut buffer));
                Item::Message(Message::new(lease.clone(), offset, object_type, value))
            };
            let mut items = Vec::from_iter(page.objects.into_iter().zip(offsets).map(message));
            items.push(Item::Gap { lease: lease.clone(), until: part.offset });
            lease.part().inspect(|log| log.note_page(part.clone()));
            sender.send(Event::Ends(vec![(lease.clone(), part.end())])).await.ok();
            sender.send(Event::Items(items)).await.ok();
        }
        Ok(())
    }
}
