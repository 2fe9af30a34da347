//! The object storages of one section of the config.

use std::sync::Arc;

use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use replay_common::Error;
use replay_storage::Access;
use replay_storage::objstorage::ObjStorages;

use crate::observer::Observer;
use crate::store::{Limits, Store};

/// Never empty.
pub struct Stores(pub Vec<Arc<Store>>);

impl Stores {
    /// `role` is `source` or `destination`. No server is contacted yet.
    pub fn open(
        section: &ObjStorages,
        role: &str,
        limits: &Limits,
        observer: Option<Arc<dyn Observer>>,
    ) -> Result<Self, Error> {
        let open = |(index, member)| {
            let server =
                if section.members.len() == 1 { format!("the {role}") } else { format!("{role} {}", index + 1) };
            Store::open(member, server, limits, observer.clone().map(|observer| (observer, index))).map(Arc::new)
        };
        section.members.iter().enumerate().map(open).collect::<Result<_, _>>().map(Self)
    }

    /// Waits until each can be read, and with [`Access::Write`] also written unless it is read-only.
    pub async fn wait_for_all(&self, access: Access) -> Result<(), Error> {
        let check = async |store: &Arc<Store>| {
            let access = if store.is_read_only { Access::Read } else { access };
            store.limits.outages.retry(&store.server, || store.check(access)).await
        };
        try_join_all(self.0.iter().map(check)).await.map(drop)
    }

    /// Waits until one can be read. A mistake in any other shows at its first use.
    pub async fn wait_for_any(&self) -> Result<(), Error> {
        let checks = self.0.iter().map(|store| store.limits.outages.retry(&store.server, || store.check(Access::Read)));
        FuturesUnordered::from_iter(checks).next().await.unwrap_or(Ok(()))
    }
}
