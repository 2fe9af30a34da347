//! The names that a config may give as `cls`.

use std::any::type_name;
use std::collections::BTreeSet;

use replay_common::settings::{ConfigError, Section, Setting};

use crate::backends::{Memory, Noop};
use crate::factory::{BackendFactory, LayerFactory};
use crate::layers::{buffer, filter, inert, record_references, tenacious, validate};
use crate::objstorage::{self, ObjStorageFactory, ObjStorages};

type ReadBackend = fn(&mut Section) -> Result<Box<dyn BackendFactory>, ConfigError>;
type ReadLayer = fn(&mut Section) -> Result<Box<dyn LayerFactory>, ConfigError>;

/// The backends and layers that a program has. A name that is registered again means the later one.
#[derive(Clone)]
pub struct Registry {
    /// By the name in a config, with the name that it is shown under.
    classes: Vec<(&'static str, (&'static str, Class))>,
    backend_keys: Vec<(&'static str, ReadLayer)>,
    objstorages: Vec<(&'static str, objstorage::Class)>,
    crates: BTreeSet<&'static str>,
}

#[derive(Clone, Copy)]
pub(crate) enum Class {
    Pipeline,
    Layer(ReadLayer),
    Backend {
        read: ReadBackend,
        replayer_key: Option<&'static str>,
    },
    /// With the Cargo feature that would bring it.
    LeftOut(&'static str),
}

impl Registry {
    /// With the layers and backends that need no server. `replay::registry` adds the others.
    pub fn new() -> Self {
        let objstorages =
            vec![("multiplexer", objstorage::Class::Multiplexer), ("read-only", objstorage::Class::ReadOnly)];
        Self { classes: Vec::new(), backend_keys: Vec::new(), objstorages, crates: BTreeSet::new() }
            .with("pipeline", "pipeline", Class::Pipeline)
            .with_layer::<tenacious::Config>("tenacious")
            .with_layer::<buffer::Config>("buffer")
            .with_layer::<filter::Config>("filter")
            .with_layer::<validate::Config>("validate")
            .with_layer::<record_references::Config>("record_references")
            .with_layer::<inert::Retry>("retry")
            .with_layer::<inert::Masking>("masking")
            .with_backend::<Memory>("memory")
            .with_backend::<Noop>("noop")
    }

    /// Adds a backend, which a config names as `cls`.
    #[must_use]
    pub fn with_backend<F: BackendFactory>(self, cls: &'static str) -> Self {
        let read: ReadBackend = |keys| Ok(Box::new(F::read(keys)?));
        self.with_crate_of::<F>().with(cls, cls, Class::Backend { read, replayer_key: F::replayer_key() })
    }

    /// Adds a layer, which a config names as `cls`.
    #[must_use]
    pub fn with_layer<F: LayerFactory>(self, cls: &'static str) -> Self {
        self.with_crate_of::<F>().with(cls, cls, Class::Layer(read_layer::<F>))
    }

    /// Adds a layer that is not a step, but the map under `key` in any backend's step. It stands just above that backend.
    #[must_use]
    pub fn with_backend_key<F: LayerFactory>(mut self, key: &'static str) -> Self {
        self.backend_keys.retain(|(earlier, _)| *earlier != key);
        self.backend_keys.push((key, read_layer::<F>));
        self.with_crate_of::<F>()
    }

    /// Adds an object storage, which `objstorage` or `objstorage_dst` names as `cls`.
    #[must_use]
    pub fn with_objstorage<F: ObjStorageFactory>(self, cls: &'static str) -> Self {
        self.with_crate_of::<F>()
            .with_objstorage_class(cls, objstorage::Class::Own(|keys| Ok(Box::new(F::read(keys)?))))
    }

    /// Makes a config that names this object storage fail with the advice to turn on a Cargo feature.
    #[must_use]
    pub fn with_objstorage_left_out(self, cls: &'static str, feature: &'static str) -> Self {
        self.with_objstorage_class(cls, objstorage::Class::LeftOut(feature))
    }

    /// Reads `objstorage` or `objstorage_dst`. It is internal.
    #[doc(hidden)]
    pub fn read_objstorages(&self, section: Setting) -> Result<ObjStorages, ConfigError> {
        ObjStorages::read(section, &self.objstorages)
    }

    /// Adds another name for `cls`, if that is registered.
    #[must_use]
    pub fn with_alias(self, alias: &'static str, cls: &str) -> Self {
        match self.classes.iter().find(|(name, _)| *name == cls) {
            Some(&(_, (shown, class))) => self.with(alias, shown, class),
            None => self,
        }
    }

    /// Makes a config that names `cls` fail with the advice to turn on the Cargo feature of that name.
    #[must_use]
    pub fn with_feature_left_out(self, cls: &'static str) -> Self {
        self.with(cls, cls, Class::LeftOut(cls))
    }

    /// The keys of the `replayer` section that belong to backends.
    pub fn replayer_keys(&self) -> Vec<&'static str> {
        let key = |class: Class| if let Class::Backend { replayer_key, .. } = class { replayer_key } else { None };
        self.classes.iter().filter_map(|(_, (_, class))| key(*class)).collect()
    }

    /// The crates that the factories come from. Their log lines are shown as the program's own.
    pub fn crates(&self) -> impl Iterator<Item = &'static str> {
        self.crates.iter().copied()
    }

    pub(crate) fn class(&self, cls: &Setting) -> Result<(&'static str, Class), ConfigError> {
        cls.one_of(&self.classes)
    }

    pub(crate) fn backend_keys(&self) -> &[(&'static str, ReadLayer)] {
        &self.backend_keys
    }

    fn with(mut self, name: &'static str, shown: &'static str, class: Class) -> Self {
        self.classes.retain(|(earlier, _)| *earlier != name);
        self.classes.push((name, (shown, class)));
        self
    }

    fn with_objstorage_class(mut self, cls: &'static str, class: objstorage::Class) -> Self {
        self.objstorages.retain(|(earlier, _)| *earlier != cls);
        self.objstorages.push((cls, class));
        self
    }

    fn with_crate_of<F>(mut self) -> Self {
        self.crates.extend(type_name::<F>().split("::").next());
        self
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

fn read_layer<F: LayerFactory>(keys: &mut Section) -> Result<Box<dyn LayerFactory>, ConfigError> {
    Ok(Box::new(F::read(keys)?))
}
