//! The `storage` section: a backend, and the layers in front of it.

use std::fmt;
use std::sync::Arc;

use replay_common::Error;
use replay_common::settings::{ConfigError, Section, Setting};

use crate::check::Check;
use crate::class::read_class;
use crate::factory::{BackendFactory, LayerFactory, Tenacity};
use crate::fill::FillTarget;
use crate::reader::Reader;
use crate::registry::{Class, Registry};
use crate::remover::Remover;
use crate::storage::{Access, Storage};

/// A `storage` section, in whichever form it was written: pipeline, nested, with `args`, or a mix.
pub struct Pipeline {
    /// Outermost first, each with its name.
    layers: Vec<(&'static str, Box<dyn LayerFactory>)>,
    backend: Backend,
    /// The keys of the `replayer` section that belong to any backend of the registry.
    replayer_keys: Vec<&'static str>,
    /// How many failures are tolerated; none without a `tenacious` step.
    pub tenacity: Option<Tenacity>,
    /// What `check_config` asks for, if any step has it.
    pub check: Option<Access>,
}

struct Backend {
    name: &'static str,
    factory: Box<dyn BackendFactory>,
    replayer_key: Option<&'static str>,
}

impl Pipeline {
    /// Reads a `storage` section, whose steps may be any of those in `registry`.
    pub fn read(section: Setting, registry: &Registry) -> Result<Self, ConfigError> {
        let mut steps = Steps::default();
        let no_backend = section.error("there is no backend; end with a step such as `cls: postgresql`");
        steps.read(section, registry)?;
        let Steps { layers, backend, check } = steps;
        let tenacity = layers.iter().find_map(|(_, layer)| layer.tenacity());
        Ok(Self {
            layers,
            backend: backend.ok_or(no_backend)?,
            replayer_keys: registry.replayer_keys(),
            tenacity,
            check,
        })
    }

    /// Takes the backends' keys from the `replayer` section, and gives its own backend's to that.
    pub fn read_replayer_keys(&mut self, replayer: &mut Section) -> Result<(), ConfigError> {
        if let Some(key) = self.backend.replayer_key {
            self.backend.factory.read_replayer_keys(replayer.section(key)?)?;
        }
        replayer.ignore(&self.replayer_keys);
        Ok(())
    }

    /// Builds the layers and the backend, without [`Retrying`](crate::Retrying). No server is contacted yet.
    pub fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        self.wrap(self.open_backend()?)
    }

    /// The layers, in front of another backend. It is internal.
    #[doc(hidden)]
    pub fn wrap(&self, backend: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        self.layers.iter().rev().try_fold(backend, |inner, (_, layer)| layer.wrap(inner))
    }

    /// The backend, if `replay fill` can fill it. It is internal.
    #[doc(hidden)]
    pub fn fill_target(&self) -> Option<Arc<dyn FillTarget>> {
        self.backend.factory.fill_target()
    }

    /// The names of the layers that do not [suit a fill](LayerFactory::suits_fill). It is internal.
    #[doc(hidden)]
    pub fn layers_against_fill(&self) -> Vec<&'static str> {
        self.layers.iter().filter(|(_, layer)| !layer.suits_fill()).map(|(name, _)| *name).collect()
    }

    /// The backend alone, to ask what is [missing](Storage::missing). It creates nothing, not even a file.
    pub fn open_for_lookups(&self) -> Result<Arc<dyn Storage>, Error> {
        self.backend.factory.open_for_lookups()
    }

    /// The backend's [`Reader`], if it has one. Layers play no part in reading.
    pub fn open_reader(&self) -> Result<Option<Arc<dyn Reader>>, Error> {
        self.backend.factory.open_reader()
    }

    /// The backend's [`Remover`], if it has one. Layers play no part in deleting.
    pub fn open_remover(&self) -> Result<Option<Arc<dyn Remover>>, Error> {
        self.backend.factory.open_remover()
    }

    /// The backend without its layers, to put back what its [`Remover`] took. It is internal.
    #[doc(hidden)]
    pub fn open_backend(&self) -> Result<Arc<dyn Storage>, Error> {
        self.backend.factory.open()
    }

    /// A named check for each step that has a server or a file, so that one's failure hides no other's.
    pub fn checks(&self) -> Vec<(&'static str, Check<'_>)> {
        let with_references = self.layers.iter().any(|(_, layer)| layer.adds_references());
        let of_layers = self.layers.iter().filter_map(|(name, layer)| Some((*name, layer.check()?)));
        of_layers.chain([("storage", self.backend.factory.check(with_references))]).collect()
    }

    /// Whether what is stored outlives the process.
    pub fn is_durable(&self) -> bool {
        self.backend.factory.is_durable()
    }

    /// How many batches to write at once, unless the user says.
    pub fn default_concurrency(&self) -> usize {
        self.backend.factory.default_concurrency()
    }

    /// Whether a layer writes to standard output, which then must carry nothing else.
    pub fn takes_standard_output(&self) -> bool {
        self.layers.iter().any(|(_, layer)| layer.takes_standard_output())
    }

    /// The backend's name and [address](BackendFactory::address), after those of the layers that publish.
    pub fn address(&self) -> String {
        let publishing = self.layers.iter().filter(|(name, _)| *name == "journal_writer");
        let steps = publishing.map(|(name, layer)| (*name, layer.describe()));
        let steps = steps.chain([(self.backend.name, self.backend.factory.address())]);
        Vec::from_iter(steps.map(|(name, address)| format!("{name} {address}").trim_end().to_owned())).join(" > ")
    }

    /// A line per layer, outermost first, and one for the backend. Secrets and [`Self::tenacity`] are left out.
    pub fn describe(&self) -> Vec<String> {
        let layers = self.layers.iter().filter(|(_, layer)| layer.tenacity().is_none());
        let steps = layers.map(|(name, layer)| (*name, layer.describe()));
        let line = |(name, details): (&str, String)| match details.as_str() {
            "" => name.to_owned(),
            _ => format!("{name}: {details}"),
        };
        steps.chain([(self.backend.name, self.backend.factory.describe())]).map(line).collect()
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.describe()).finish()
    }
}

#[derive(Default)]
struct Steps {
    layers: Vec<(&'static str, Box<dyn LayerFactory>)>,
    backend: Option<Backend>,
    check: Option<Access>,
}

impl Steps {
    fn read(&mut self, step: Setting, registry: &Registry) -> Result<(), ConfigError> {
        if self.backend.is_some() {
            return Err(step.error("this step comes after the backend, which must be last"));
        }
        let mut keys: Section = step.read()?;
        let cls = read_class(&mut keys)?;
        let inner: Vec<Setting> = match registry.class(&cls)? {
            (_, Class::Pipeline) => keys.required("steps")?,
            (name, Class::Layer(read)) => {
                self.layers.push((name, read(&mut keys)?));
                keys.or_default("storage")?
            }
            (name, Class::Backend { read, replayer_key }) => {
                self.backend = Some(Backend { name, factory: read(&mut keys)?, replayer_key });
                self.read_backend_keys(&mut keys, registry)?;
                Vec::new()
            }
            (_, Class::LeftOut(feature)) => {
                return Err(cls.error(format!("this program was built without it; turn on the feature `{feature}`")));
            }
        };
        self.read_check(&mut keys)?;
        keys.finish()?;
        inner.into_iter().try_for_each(|step| self.read(step, registry))
    }

    /// The keys that any backend's step may have.
    fn read_backend_keys(&mut self, keys: &mut Section, registry: &Registry) -> Result<(), ConfigError> {
        // Replay moves no file data.
        keys.ignore(&["objstorage"]);
        for (key, read) in registry.backend_keys() {
            if let Some(mut its_keys) = keys.optional::<Section>(key)? {
                self.layers.push((key, read(&mut its_keys)?));
                its_keys.finish()?;
            }
        }
        Ok(())
    }

    fn read_check(&mut self, keys: &mut Section) -> Result<(), ConfigError> {
        let is_off = |setting: &Setting| setting.clone().read() == Ok(false);
        if let Some(setting) = keys.optional::<Setting>("check_config")?.filter(|setting| !is_off(setting)) {
            let mut check: Section = setting.read()?;
            let access = if check.or_default("check_write")? { Access::Write } else { Access::Read };
            self.check = self.check.max(Some(access));
            check.finish()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use replay_common::settings::Node;

    use super::*;
    use crate::backends::Noop;

    fn read(registry: &Registry, yaml: &str) -> Result<Pipeline, ConfigError> {
        Pipeline::read(Setting::new("storage", Node::parse(yaml).unwrap()), registry)
    }

    #[test]
    fn a_registered_name_works_in_any_form_and_gets_the_usual_errors() {
        let registry = Registry::new().with_backend::<Noop>("sink").with_alias("drain", "sink");
        let pipeline =
            read(&registry, "{cls: pipeline, steps: [{cls: tenacious}, {cls: filter}, {cls: drain, args: {}}]}");
        assert_eq!(pipeline.unwrap().describe(), ["filter", "sink"]);
        assert!(read(&registry, "cls: snik").unwrap_err().problem.contains("did you mean `sink`"));
        assert_eq!(
            read(&registry, "{cls: filter, storage: {cls: sink, size: 1}}").unwrap_err().path,
            "storage.storage.size"
        );
    }

    #[test]
    fn a_backend_that_was_left_out_names_its_feature() {
        let error = read(&Registry::new().with_feature_left_out("sqlite"), "{cls: sqlite, db: a}").unwrap_err();
        assert_eq!(error.to_string(), "storage.cls: this program was built without it; turn on the feature `sqlite`");
    }
}
