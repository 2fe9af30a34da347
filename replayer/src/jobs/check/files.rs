//! The object storages of a config.

use futures::future::join_all;
use replay_common::Outages;
use replay_contents::Stores;
use replay_storage::Access;
use replay_storage::objstorage::ObjStorages;

use super::findings::{Finding, Settings, Verdict};
use super::servers::in_time;
use crate::config::ReplayerConfig;

/// A section's name, what is asked of it, and its object storages.
pub(super) type Section = (&'static str, Access, ObjStorages);

pub(super) fn settings((section, _, stores): &Section) -> Settings {
    Settings { section, lines: stores.members.iter().map(ToString::to_string).collect() }
}

pub(super) async fn try_out((name, access, section): &Section, replayer: &ReplayerConfig) -> Vec<Finding> {
    let role = if *access == Access::Write { "destination" } else { "source" };
    let stores = match Stores::open(section, role, &replayer.limits(1, &Outages::default()), None) {
        Ok(stores) => stores,
        Err(error) => return vec![Finding::of_error(name, &error)],
    };
    if *access == Access::Write && stores.0.iter().all(|store| store.is_read_only) {
        return vec![Finding::new(name, Verdict::Problem, "it can only be read")];
    }
    join_all(stores.0.iter().map(async |store| {
        let (access, can) =
            if store.is_read_only || *access == Access::Read { (Access::Read, "read") } else { (*access, "written") };
        Finding::of(name, in_time(store.check(access)).await.map(|()| format!("{} can be {can}", store.server)))
    }))
    .await
}
