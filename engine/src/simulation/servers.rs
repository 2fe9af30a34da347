//! A storage and a reporter that are slow, fail, hang, and fail after doing the work.

use std::future::pending;

use async_trait::async_trait;
use replay_common::{Error, ErrorKind};
use replay_model::Reference;
use replay_storage::{Access, Entry, Refusal, Storage};
use tokio::time::{Instant, sleep};

use super::world::{Lie, Nature, Place, Shared, place_of, span};
use crate::failures::Reporter;

pub(super) struct ScriptedStorage(pub Shared);

#[async_trait]
impl Storage for ScriptedStorage {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        let (mut rng, is_rough) = self.0.lock().dice();
        let places: Vec<Place> = batch.iter().map(|entry| place_of(entry)).collect();
        places.iter().for_each(|place| self.0.lock().judge_write(*place));
        let holds = |nature| places.iter().any(|place| self.0.lock().nature(*place) == nature);
        let (outage, outage_kind) = self.0.lock().outage.clone();
        let lie = self.0.lock().lie;
        let fail = |kind| {
            let is_disguised = kind == ErrorKind::Outage && lie == Some(Lie::OutagesAreRefusals);
            Err(Error::new(if is_disguised { ErrorKind::Refused } else { kind }, "scripted"))
        };
        let longest = if is_rough { 800 } else { 20 };

        sleep(span(&mut rng, longest)).await;
        let fault = if is_rough { rng.u8(..40) } else { u8::MAX };
        match fault {
            _ if is_rough && outage.contains(&Instant::now()) => return fail(outage_kind),
            _ if is_rough && holds(Nature::Poison) => return pending().await,
            _ if holds(Nature::Refused) => return fail(ErrorKind::Refused),
            0..4 => return fail(ErrorKind::Outage),
            4 => return fail(ErrorKind::Suspect),
            5 => return pending().await,
            _ => {}
        }
        let landed = if fault == 6 || (fault == 9 && lie == Some(Lie::StorageDropsWrites)) {
            places.len() / 2
        } else {
            places.len()
        };
        self.0.lock().safe.extend(&places[..landed]);
        sleep(span(&mut rng, longest)).await;
        match fault {
            6 | 7 => fail(ErrorKind::Suspect),
            8 => fail(ErrorKind::Outage),
            _ => Ok(Vec::new()),
        }
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        Ok((0..batch.len()).filter(|index| !self.0.lock().safe.contains(&place_of(&batch[*index]))).collect())
    }

    async fn add_references(&self, _: &[Reference]) -> Result<(), Error> {
        Ok(())
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }
}

pub(super) struct ScriptedReporter(pub Shared);

#[async_trait]
impl Reporter for ScriptedReporter {
    async fn put_new(&self, _key: &str, value: &str) -> Result<bool, Error> {
        let (mut rng, is_rough) = self.0.lock().dice();
        sleep(span(&mut rng, if is_rough { 3000 } else { 5 })).await;
        let down = Err(Error::new(ErrorKind::Outage, "scripted"));
        let fault = if is_rough { rng.u8(..8) } else { u8::MAX };
        match fault {
            0 | 1 => return down,
            2 => return Ok(false),
            _ => {}
        }
        let (log, rest) = value.split_once("file ").and_then(|(_, rest)| rest.split_once(", byte ")).unwrap();
        let place = (log.parse().unwrap(), rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap());
        let mut world = self.0.lock();
        if world.nature(place) == Nature::Good {
            world.violate(format!("a good object was recorded: {place:?}"));
        }
        if world.lie != Some(Lie::ReporterDropsRecords) {
            world.safe.insert(place);
        }
        if fault == 3 { down } else { Ok(true) }
    }
}
