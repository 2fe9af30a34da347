//! One object storage, with a throttle for each kind of request and a deadline on each. It tries nothing twice.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use metrics::gauge;
use parking_lot::Mutex;
use replay_common::{Error, ErrorKind, Outages};
use replay_storage::Access;
use replay_storage::objstorage::{Chunks, Compression, FileId, Member, ObjStorage, Payload};
use tokio::time::{Instant, sleep_until, timeout};

use crate::conversion::{Conversion, Fault};
use crate::digests::{File, Flaw};
use crate::observer::{Observer, Operation};
use crate::throttle::{Slot, Throttle};

#[derive(Clone)]
pub struct Limits {
    /// The most requests of one kind that an object storage has in flight.
    pub requests: usize,
    /// How long a request may make no progress.
    pub deadline: Duration,
    pub outages: Outages,
}

pub struct Store {
    inner: Arc<dyn ObjStorage>,
    /// Its name in an outage, such as `the source`.
    pub server: String,
    pub is_read_only: bool,
    pub allows_deleting: bool,
    throttles: [Arc<Throttle>; 3],
    pub(crate) limits: Limits,
    observer: Option<(Arc<dyn Observer>, usize)>,
}

/// What an object storage has under a file's name.
#[derive(Debug, PartialEq)]
pub enum Condition<T> {
    Absent,
    Flawed(Flaw),
    Good(T),
}

impl<T> Condition<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Condition<U> {
        match self {
            Self::Absent => Condition::Absent,
            Self::Flawed(flaw) => Condition::Flawed(flaw),
            Self::Good(it) => Condition::Good(change(it)),
        }
    }
}

/// A file that has begun to come. It keeps its request's slot.
pub(crate) struct Reading {
    pub conversion: Conversion,
    pub slot: Slot,
    latency: Duration,
}

impl Store {
    pub(crate) fn open(
        member: &Member,
        server: String,
        limits: &Limits,
        observer: Option<(Arc<dyn Observer>, usize)>,
    ) -> Result<Self, Error> {
        let throttles = Operation::ALL.map(|operation| {
            let label = server.trim_start_matches("the ").to_owned();
            let width =
                move || gauge!("replay_file_requests_allowed", "server" => label, "operation" => operation.name());
            Throttle::new(limits.requests, limits.outages.backoff(&server), width)
        });
        let (inner, is_read_only, allows_deleting) =
            (member.factory.open()?, member.is_read_only, member.allows_deleting);
        Ok(Self { inner, server, is_read_only, allows_deleting, throttles, limits: limits.clone(), observer })
    }

    pub(crate) fn compression(&self) -> Compression {
        self.inner.compression()
    }

    pub(crate) fn throttle(&self, operation: Operation) -> &Arc<Throttle> {
        &self.throttles[operation as usize]
    }

    async fn timed<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let Limits { deadline, outages, .. } = &self.limits;
        outages.watch(&self.server, timeout(*deadline, request)).await.unwrap_or_else(|_| Err(self.silent()))
    }

    fn silent(&self) -> Error {
        Error::new(ErrorKind::Suspect, format!("no answer within {:?}", self.limits.deadline))
    }

    /// `Ok` says whether the file was found.
    fn ended(&self, slot: &Slot, operation: Operation, latency: Option<Duration>, outcome: Result<bool, &Error>) {
        match outcome {
            Ok(_) => slot.succeeded(latency),
            Err(error) => slot.failed(error),
        }
        if let Some((observer, member)) = &self.observer {
            observer.requested(*member, operation, slot.since.elapsed(), outcome.ok());
        }
    }

    pub async fn check(&self, access: Access) -> Result<(), Error> {
        self.timed(self.inner.check(access)).await.map_err(|error| error.context(&self.server))
    }

    pub async fn contains(&self, id: &FileId) -> Result<bool, Error> {
        let slot = self.throttle(Operation::Lookup).enter().await;
        let found = self.timed(self.inner.contains(id)).await;
        self.ended(&slot, Operation::Lookup, Some(slot.since.elapsed()), found.as_ref().copied());
        found
    }

    /// `None` if it lacks the file. The caller [ends](Self::end_reading) the reading.
    pub(crate) async fn read(
        &self,
        slot: Slot,
        id: &FileId,
        length: Option<u64>,
        to: Compression,
    ) -> Result<Option<Reading>, Fault> {
        let (found, latency) = (self.timed(self.inner.read(id)).await, slot.since.elapsed());
        match found {
            Ok(Some(chunks)) => {
                let conversion = Conversion::new(chunks, (self.compression(), to), id, length, self.limits.deadline)?;
                Ok(Some(Reading { conversion, slot, latency }))
            }
            absent => {
                self.ended(&slot, Operation::Read, Some(latency), absent.as_ref().map(|_| false));
                Ok(absent.map(|_| None)?)
            }
        }
    }

    pub(crate) fn end_reading(&self, reading: &Reading, fault: Option<&Fault>) {
        let outcome = if let Some(Fault::Server(error)) = fault { Err(error) } else { Ok(true) };
        self.ended(&reading.slot, Operation::Read, Some(reading.latency), outcome);
    }

    /// Reads all of it in the compression `to`, and shows `each` its chunks. Gives its length.
    pub(crate) async fn read_through(
        &self,
        slot: Slot,
        (id, length): (&FileId, Option<u64>),
        to: Compression,
        mut each: impl FnMut(Bytes),
    ) -> Result<Condition<u64>, Error> {
        let read = async {
            let Some(mut reading) = self.read(slot, id, length, to).await? else { return Ok(Condition::Absent) };
            let fault = loop {
                match reading.conversion.next().await {
                    Ok(Some(chunk)) => each(chunk),
                    end => break end.err(),
                }
            };
            self.end_reading(&reading, fault.as_ref());
            fault.map_or(Ok(Condition::Good(reading.conversion.length())), Err)
        };
        match read.await {
            Err(Fault::Server(error)) => Err(error),
            Err(Fault::Flaw(flaw)) => Ok(Condition::Flawed(flaw)),
            Ok(condition) => Ok(condition),
        }
    }

    /// Checks the stored bytes, and gives their length. If that is not known before, `sha1_git` goes unchecked.
    pub async fn examine(&self, id: &FileId, length: Option<u64>) -> Result<Condition<u64>, Error> {
        self.read_through(self.throttle(Operation::Read).enter().await, (id, length), Compression::None, drop).await
    }

    /// The same, and it also gives the file unless that has more than `most` bytes.
    pub async fn fetch(&self, id: &FileId, most: usize) -> Result<Condition<(u64, Option<Bytes>)>, Error> {
        let (slot, mut kept) = (self.throttle(Operation::Read).enter().await, Some(Vec::new()));
        let keep = |chunk: Bytes| match &mut kept {
            Some(bytes) if bytes.len() + chunk.len() <= most => bytes.extend_from_slice(&chunk),
            _ => kept = None,
        };
        let condition = self.read_through(slot, (id, None), Compression::None, keep).await?;
        Ok(condition.map(|length| (length, kept.map(Bytes::from))))
    }

    /// Writes a file that is in memory, in the compression `from`. It is checked again only if it must be converted.
    pub(crate) async fn write_whole(
        &self,
        slot: Slot,
        file: &File,
        (mut bytes, from): (Bytes, Compression),
        replaces: bool,
    ) -> Result<(), Error> {
        if from != self.compression() {
            bytes = self.converted(file, bytes, from).await?;
        }
        let written = self.timed(self.inner.write(&file.id, Payload::Whole(bytes), replaces)).await;
        self.ended(&slot, Operation::Write, Some(slot.since.elapsed()), written.as_ref().map(|()| true));
        written
    }

    fn conversion_of(&self, file: &File, bytes: Bytes, from: Compression) -> Result<Conversion, Error> {
        let (input, compressions) = (Payload::Whole(bytes).into_chunks(), (from, self.compression()));
        Ok(Conversion::new(input, compressions, &file.id, Some(file.length), self.limits.deadline)?)
    }

    async fn converted(&self, file: &File, bytes: Bytes, from: Compression) -> Result<Bytes, Error> {
        Ok(self.conversion_of(file, bytes, from)?.whole().await?)
    }

    /// A failure of `chunks` is not held against this object storage.
    pub(crate) async fn write_stream(
        &self,
        slot: Slot,
        file: &File,
        chunks: Chunks,
        replaces: bool,
    ) -> Result<(), Error> {
        // Since when the writer has had the last chunk, and whether the chunks have failed. `None` while it waits for one.
        let progress = Arc::new(Mutex::new((Some(Instant::now()), false)));
        let watched = stream::try_unfold((chunks, progress.clone()), |(mut chunks, progress)| async move {
            progress.lock().0 = None;
            let chunk = chunks.try_next().await;
            *progress.lock() = (Some(Instant::now()), chunk.is_err());
            Ok(chunk?.map(|chunk| (chunk, (chunks, progress))))
        });
        let stalled = async {
            let due = || progress.lock().0.unwrap_or_else(Instant::now) + self.limits.deadline;
            while due() > Instant::now() {
                sleep_until(due()).await;
            }
        };
        let written = tokio::select! {
            written = self.inner.write(&file.id, Payload::Stream(file.length, watched.boxed()), replaces) => written,
            () = stalled => Err(self.silent()),
        };
        if !progress.lock().1 {
            self.ended(&slot, Operation::Write, None, written.as_ref().map(|()| true));
        }
        written
    }

    /// Checks and writes a file that is in memory, uncompressed.
    pub async fn put(&self, id: &FileId, bytes: Bytes) -> Result<(), Error> {
        let file = File { id: id.clone(), length: bytes.len() as u64 };
        let chunks =
            stream::try_unfold(self.conversion_of(&file, bytes, Compression::None)?, |mut conversion| async move {
                Ok(conversion.next().await?.map(|chunk| (chunk, conversion)))
            });
        self.write_stream(self.throttle(Operation::Write).enter().await, &file, chunks.boxed(), false).await
    }

    pub async fn delete(&self, id: &FileId) -> Result<(), Error> {
        self.timed(self.inner.delete(id)).await
    }
}
