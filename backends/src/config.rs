//! The `storage` section: a backend, and the layers in front of it.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;

use crate::layers::{Tenacity, blocking, buffer, filter, journal_writer, record_references, validate};
use crate::settings::{ConfigError, FromSetting, Section, Setting};
use crate::{Access, Error, Storage, Trial, cassandra, memory, noop, postgresql, remote, sqlite, trial};

/// What a step's `cls` may name, and how its other keys are read.
const CLASSES: &[(&str, ReadClass)] = &[
    ("pipeline", |_| Ok(Class::Pipeline)),
    ("tenacious", |keys| Tenacity::read(keys).map(Class::Tenacious)),
    ("buffer", |keys| Ok(Class::Layer(Layer::Buffer(buffer::Config::read(keys)?)))),
    ("filter", |_| Ok(Class::Layer(Layer::Filter))),
    ("validate", |_| Ok(Class::Layer(Layer::Validate))),
    ("record_references", |_| Ok(Class::Layer(Layer::RecordReferences))),
    ("blocking", |keys| Ok(Class::Layer(Layer::Blocking(blocking::Config::read(keys)?.into())))),
    // Waiting and trying again is always there.
    ("retry", |_| Ok(Class::Layer(Layer::Inert("retry")))),
    // It hides objects from readers, and passes every write.
    ("masking", |keys| {
        keys.ignore(&["db", "masking_db", "min_pool_conns", "max_pool_conns"]);
        Ok(Class::Layer(Layer::Inert("masking")))
    }),
    ("postgresql", |keys| Ok(Class::Backend(Backend::Postgresql(postgresql::Config::read(keys)?.into())))),
    ("local", |keys| Ok(Class::Backend(Backend::Postgresql(postgresql::Config::read(keys)?.into())))),
    ("cassandra", |keys| Ok(Class::Backend(Backend::Cassandra(cassandra::Config::read(keys)?.into())))),
    ("remote", |keys| Ok(Class::Backend(Backend::Remote(remote::Config::read(keys)?.into())))),
    ("sqlite", |keys| Ok(Class::Backend(Backend::Sqlite(sqlite::Config::read(keys)?)))),
    ("memory", |_| Ok(Class::Backend(Backend::Memory))),
    ("noop", |_| Ok(Class::Backend(Backend::Noop))),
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
    Buffer(buffer::Config),
    Filter,
    Validate,
    RecordReferences,
    Blocking(Box<blocking::Config>),
    JournalWriter(Box<journal_writer::Config>),
    /// Accepted under this name, with nothing to do.
    Inert(&'static str),
}

impl Layer {
    fn wrap(&self, inner: Arc<dyn Storage>) -> Result<Arc<dyn Storage>, Error> {
        Ok(match self {
            Self::Buffer(config) => Arc::new(config.wrap(inner)),
            Self::Filter => Arc::new(filter::Filter::new(inner)),
            Self::Validate => Arc::new(validate::Validate::new(inner)),
            Self::RecordReferences => Arc::new(record_references::RecordReferences::new(inner)),
            Self::Blocking(config) => Arc::new(config.wrap(inner)?),
            Self::JournalWriter(config) => Arc::new(config.wrap(inner)),
            Self::Inert(_) => inner,
        })
    }

    /// For the layers that have a server or a file of their own.
    fn trial(&self) -> Option<(&'static str, Trial<'_>)> {
        match self {
            Self::Blocking(_) => Some(("blocking", self.try_alone("the block list can be read").boxed())),
            Self::JournalWriter(config) => match &**config {
                journal_writer::Config::Kafka(_) => Some(self.try_alone("the brokers answer").boxed()),
                journal_writer::Config::Stream(path) if path.as_os_str() != "-" => {
                    Some(async move { trial::of_file(path, "output_stream") }.boxed())
                }
                _ => None,
            }
            .map(|trial| ("journal_writer", trial)),
            _ => None,
        }
    }

    async fn try_alone(&self, found: &'static str) -> Result<&'static str, Error> {
        self.wrap(Arc::new(noop::Noop))?.check(Access::Write).await.map(|()| found)
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Buffer(config) => write!(f, "buffer: {config}"),
            Self::Filter => f.write_str("filter"),
            Self::Validate => f.write_str("validate"),
            Self::RecordReferences => f.write_str("record_references"),
            Self::Blocking(config) => write!(f, "blocking: {config}"),
            Self::JournalWriter(config) => write!(f, "journal_writer: {config}"),
            Self::Inert(name) => write!(f, "{name}: no effect"),
        }
    }
}

#[derive(Debug)]
enum Backend {
    Postgresql(Box<postgresql::Config>),
    Cassandra(Box<cassandra::Config>),
    Remote(Box<remote::Config>),
    Sqlite(sqlite::Config),
    Memory,
    Noop,
}

impl Backend {
    fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        Ok(match self {
            Self::Postgresql(config) => Arc::new(config.open()?),
            Self::Cassandra(config) => Arc::new(config.open()?),
            Self::Remote(config) => Arc::new(config.open()?),
            Self::Sqlite(config) => Arc::new(config.open()?),
            Self::Memory => Arc::new(memory::Memory::default()),
            Self::Noop => Arc::new(noop::Noop),
        })
    }

    async fn trial(&self, records_references: bool) -> Result<&'static str, Error> {
        match self {
            Self::Sqlite(config) if config.is_new() => return trial::of_file(&config.path, "db"),
            Self::Memory | Self::Noop => return Ok("it keeps nothing after the run"),
            Self::Postgresql(config) if records_references => config.open()?.check_with_references().await?,
            Self::Cassandra(config) if records_references => config.open()?.check_with_references().await?,
            _ => self.open()?.check(Access::Write).await?,
        }
        Ok("the schema and the right to write are in order")
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgresql(config) => write!(f, "postgresql: {config}"),
            Self::Cassandra(config) => write!(f, "cassandra: {config}"),
            Self::Remote(config) => write!(f, "remote: {config}"),
            Self::Sqlite(config) => write!(f, "sqlite: {config}"),
            Self::Memory => f.write_str("memory"),
            Self::Noop => f.write_str("noop"),
        }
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

    /// The backend alone, to ask what is [missing](Storage::missing). It creates nothing, not even a file.
    pub fn open_for_lookups(&self) -> Result<Arc<dyn Storage>, Error> {
        match &self.backend {
            Backend::Sqlite(config) if config.is_new() => Ok(Arc::new(noop::Noop)),
            backend => backend.open(),
        }
    }

    /// A named trial for each step that has a server or a file, so that one's failure hides no other's.
    pub fn trials(&self) -> Vec<(&'static str, Trial<'_>)> {
        let records_references = self.layers.iter().any(|layer| matches!(layer, Layer::RecordReferences));
        let backend = ("storage", self.backend.trial(records_references).boxed());
        self.layers.iter().filter_map(Layer::trial).chain([backend]).collect()
    }

    /// Whether what is stored outlives the process.
    pub fn is_durable(&self) -> bool {
        !matches!(self.backend, Backend::Memory | Backend::Noop)
    }

    /// How many batches to hand over at once, unless the user says.
    pub fn default_concurrency(&self) -> usize {
        // The threads of one RPC process share Python's lock: two overlap its waits, and more only fight over it.
        if matches!(self.backend, Backend::Remote(_)) { 2 } else { 4 }
    }

    /// Takes the backend's keys from the `replayer` section, where they stand so that the reference ignores them.
    pub fn read_own_settings(&mut self, replayer: &mut Section) -> Result<(), ConfigError> {
        let extras = cassandra::Extras::read(replayer.section("cassandra")?)?;
        if let Backend::Cassandra(config) = &mut self.backend {
            config.extras = extras;
        }
        Ok(())
    }

    /// Whether a journal is written to standard output, which then must carry nothing else.
    pub fn takes_standard_output(&self) -> bool {
        self.layers.iter().any(|layer| matches!(layer, Layer::JournalWriter(config) if config.takes_standard_output()))
    }

    /// A line per layer, outermost first, and one for the backend. Secrets are left out.
    pub fn describe(&self) -> Vec<String> {
        self.layers.iter().map(Layer::to_string).chain([self.backend.to_string()]).collect()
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
                // The RPC server has a writer of its own.
                if !matches!(backend, Backend::Remote(_)) {
                    let writer = keys.optional::<journal_writer::Config>("journal_writer")?;
                    self.layers.extend(writer.map(|config| Layer::JournalWriter(config.into())));
                }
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
