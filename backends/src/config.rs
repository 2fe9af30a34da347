//! The `storage` section: a backend, and the layers in front of it.

use std::sync::Arc;

use crate::layers::Tenacity;
use crate::settings::{ConfigError, FromSetting, Section, Setting};
use crate::{Access, Error, Storage};

/// What a step's `cls` may name, and how its other keys are read.
const CLASSES: &[(&str, ReadClass)] = &[
    ("pipeline", |_| Ok(Class::Pipeline)),
    ("tenacious", |keys| Tenacity::read(keys).map(Class::Tenacious)),
    // Waiting and trying again is always there.
    ("retry", |_| Ok(Class::Layer(Layer::Inert("retry")))),
];

type ReadClass = fn(&mut Section) -> Result<Class, ConfigError>;

enum Class {
    Pipeline,
    Tenacious(Tenacity),
    Layer(Layer),
    Backend(Backend),
}

#[derive(Debug)]
enum Layer {
    /// Accepted under this name, with nothing to do.
    Inert(&'static str),
}

impl Layer {
    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(match self {
            Self::Inert(_) => inner,
        })
    }
}

#[derive(Debug)]
enum Backend {}

impl Backend {
    fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        match *self {}
    }
}

/// A `storage` section, in whichever form it was written: pipeline, nested, with `args`, or a mix.
#[derive(Debug)]
pub struct StorageConfig {
    /// Outermost first.
    layers: Vec<Layer>,
    backend: Backend,
    /// How many failures are tolerated; none without a `tenacious` step.
    pub tenacity: Option<Tenacity>,
    /// What `check_config` asks for, if any step has it.
    pub check: Option<Access>,
}

impl StorageConfig {
    /// Builds the layers and the backend, without [`crate::Persistent`]. Servers are not contacted until the first call.
    pub fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        self.layers.iter().rev().try_fold(self.backend.open()?, |inner, layer| layer.wrap(inner))
    }
}

impl FromSetting for StorageConfig {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let mut steps = Steps::default();
        let no_backend = setting.error("there is no backend; end with a step such as `cls: postgresql`");
        steps.read(setting)?;
        let Steps { layers, backend, tenacity, check } = steps;
        Ok(Self { layers, backend: backend.ok_or(no_backend)?, tenacity, check })
    }
}

#[derive(Default)]
struct Steps {
    layers: Vec<Layer>,
    backend: Option<Backend>,
    tenacity: Option<Tenacity>,
    check: Option<Access>,
}

impl Steps {
    fn read(&mut self, step: Setting) -> Result<(), ConfigError> {
        if self.backend.is_some() {
            return Err(step.error("this step comes after the backend, which must be last"));
        }
        let (cls, mut keys) = class_and_keys(step)?;
        let class = cls.one_of(CLASSES)?(&mut keys)?;
        self.read_check(&mut keys)?;
        let inner: Vec<Setting> = match class {
            Class::Pipeline => keys.required("steps")?,
            Class::Tenacious(tenacity) => {
                self.tenacity.get_or_insert(tenacity);
                keys.or_default("storage")?
            }
            Class::Layer(layer) => {
                self.layers.push(layer);
                keys.or_default("storage")?
            }
            Class::Backend(backend) => {
                // Replay moves no file data.
                keys.ignore(&["objstorage"]);
                self.backend = Some(backend);
                Vec::new()
            }
        };
        if cls.read::<String>()? == "remote" {
            keys.finish_with_warnings();
        } else {
            keys.finish()?;
        }
        inner.into_iter().try_for_each(|step| self.read(step))
    }

    fn read_check(&mut self, keys: &mut Section) -> Result<(), ConfigError> {
        if let Some(mut check) = keys.optional::<Section>("check_config")? {
            let access = if check.or_default("check_write")? { Access::Write } else { Access::Read };
            self.check = self.check.max(Some(access));
            check.finish()?;
        }
        Ok(())
    }
}

/// A step's `cls` and its other keys, which the legacy form puts under `args`.
pub(crate) fn class_and_keys(step: Setting) -> Result<(Setting, Section), ConfigError> {
    let has_args = step.node().get("args").is_some();
    let mut keys: Section = step.read()?;
    let cls = keys.required("cls")?;
    if has_args {
        let args = keys.section("args")?;
        std::mem::replace(&mut keys, args).finish_with_warnings();
    }
    Ok((cls, keys))
}
