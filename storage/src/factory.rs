//! All that is particular to one `cls`. A factory is the settings of one step of a config, which can open that step.

use std::sync::Arc;

use futures::FutureExt;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section};

use crate::check::{Check, WRITABLE};
use crate::fill::FillTarget;
use crate::reader::Reader;
use crate::remover::Remover;
use crate::storage::{Access, Storage};

/// Reads the keys of a backend, and opens it.
pub trait BackendFactory: Send + Sync + 'static {
    /// Takes its own keys. Any key that is left is reported as unknown.
    fn read(keys: &mut Section) -> Result<Self, ConfigError>
    where
        Self: Sized;

    /// Its settings in a few words, for the log and for `replay check`. Leave secrets out.
    fn describe(&self) -> String;

    /// What tells this storage from another, without settings that may change while a long copy goes on.
    fn address(&self) -> String {
        self.describe()
    }

    /// Must not wait for a server. Connect at the first call, whose outages are waited out.
    fn open(&self) -> Result<Arc<dyn Storage>, Error>;

    /// Opens it only to ask what is [missing](Storage::missing). That must create nothing, not even a file.
    fn open_for_lookups(&self) -> Result<Arc<dyn Storage>, Error> {
        self.open()
    }

    /// `None` if it cannot give its objects back. Like [`Self::open_for_lookups`], it waits for no server and creates nothing.
    fn open_reader(&self) -> Result<Option<Arc<dyn Reader>>, Error> {
        Ok(None)
    }

    /// `None` if it cannot delete objects. It waits for no server and creates nothing.
    fn open_remover(&self) -> Result<Option<Arc<dyn Remover>>, Error> {
        Ok(None)
    }

    /// For `replay check`. `with_references` says that a layer will call [`Storage::add_references`].
    fn check(&self, _with_references: bool) -> Check<'_> {
        async { self.open()?.check(Access::Write).await.and(Ok(WRITABLE)) }.boxed()
    }

    /// Whether what is stored outlives the process.
    fn is_durable(&self) -> bool {
        true
    }

    /// How many batches to write at once, unless `replayer.concurrency` says.
    fn default_concurrency(&self) -> usize {
        4
    }

    /// For `replay fill`. It is internal.
    #[doc(hidden)]
    fn fill_target(&self) -> Option<Arc<dyn FillTarget>> {
        None
    }

    /// A key of the `replayer` section that holds more of its settings. `swh storage replay` ignores them there.
    fn replayer_key() -> Option<&'static str>
    where
        Self: Sized,
    {
        None
    }

    /// Reads the map under [`Self::replayer_key`], which is empty if absent.
    fn read_replayer_keys(&mut self, keys: Section) -> Result<(), ConfigError> {
        keys.finish()
    }
}

/// Reads the keys of a layer, and puts it in front of a storage.
pub trait LayerFactory: Send + Sync + 'static {
    /// Takes its own keys. Any key that is left is reported as unknown.
    fn read(keys: &mut Section) -> Result<Self, ConfigError>
    where
        Self: Sized;

    /// Its settings in a few words, if it has any. Leave secrets out.
    fn describe(&self) -> String {
        String::new()
    }

    /// Must not wait for a server.
    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error>;

    /// For `replay check`, if the layer has a server or a file of its own.
    fn check(&self) -> Option<Check<'_>> {
        None
    }

    /// Whether it calls [`Storage::add_references`].
    fn adds_references(&self) -> bool {
        false
    }

    /// Whether `replay fill` may run behind it. There an object is durable only long after its `add`, and is
    /// [missing](Storage::missing) until the end. So say yes only for a layer that passes objects on or refuses them.
    fn suits_fill(&self) -> bool {
        false
    }

    /// Whether it writes to standard output, which then must carry nothing else.
    fn takes_standard_output(&self) -> bool {
        false
    }

    /// How many failures a worker tolerates, if this step sets that. The outermost one counts.
    fn tenacity(&self) -> Option<Tenacity> {
        None
    }
}

/// A worker stops once more than `errors` of its last `window_size` objects failed unexpectedly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenacity {
    /// The most failures that are tolerated in one window.
    pub errors: u64,
    /// In objects.
    pub window_size: u64,
}

impl Default for Tenacity {
    fn default() -> Self {
        Self { errors: 10, window_size: 1000 }
    }
}
