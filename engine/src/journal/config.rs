//! The `journal_client` section.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use replay_common::settings::{ConfigError, Section, Setting};
use replay_kafka::{Properties, StartAt};
use replay_model::ObjectType;
use replay_storage::Registry;

use super::storage_config::StorageConfig;
use crate::storm::Spout;

#[derive(Debug)]
pub struct JournalConfig {
    pub source: JournalSource,
    pub privileged: bool,
    /// Empty for every type that the journal has.
    pub object_types: Vec<ObjectType>,
    pub batch_size: Option<NonZeroUsize>,
    pub stop_after_objects: Option<NonZeroU64>,
}

#[derive(Debug)]
pub enum JournalSource {
    Kafka(KafkaConfig),
    /// A stream file; `-` is standard input.
    Stream(PathBuf),
    Storage(StorageConfig),
}

#[derive(Clone, Debug)]
pub struct KafkaConfig {
    /// The brokers, and the config's other librdkafka properties.
    pub properties: Properties,
    pub group_id: String,
    pub prefix: String,
    pub on_eof: OnEof,
    pub start_at: StartAt,
    pub create_topics: bool,
    /// From `replayer.storm`. Its offsets take precedence over `start_at`.
    pub storm: Option<Spout>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnEof {
    Continue,
    Stop,
    Restart,
}

impl JournalConfig {
    /// A storage that is read may be any of those in `registry`.
    pub fn read(setting: Setting, registry: &Registry) -> Result<Self, ConfigError> {
        let mut keys: Section = setting.read()?;
        let cls = keys.required::<Setting>("cls")?.one_of(&["kafka", "stream", "storage"].map(|it| (it, it)))?;
        let privileged = keys.or_default("privileged")?;
        let object_types = keys.or_default("object_types")?;
        let batch_size = keys.optional("batch_size")?;
        let stop_after_objects = keys.optional("stop_after_objects")?.and_then(NonZeroU64::new);
        let source = match cls {
            "kafka" => JournalSource::Kafka(KafkaConfig::read(&mut keys)?),
            "stream" => JournalSource::Stream(keys.required("path")?),
            _ => JournalSource::Storage(StorageConfig::read(&mut keys, registry)?),
        };
        keys.finish()?;
        Ok(Self { source, privileged, object_types, batch_size, stop_after_objects })
    }
}

impl KafkaConfig {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let brokers = Properties::read_brokers(keys)?;
        let group_id = keys.required::<Setting>("group_id")?.parse("a name", name)?;
        let prefix = keys.optional::<String>("prefix")?.as_deref().and_then(name);
        let on_eof = read_on_eof(keys)?;
        let start_at = match keys.optional::<Setting>("auto_offset_reset")? {
            Some(setting) => setting.one_of(&[("earliest", StartAt::Earliest), ("latest", StartAt::Latest)])?,
            None => StartAt::Earliest,
        };
        let create_topics = keys.or_default("create_topics")?;
        keys.ignore(&["stats_cb", "error_reporter"]);
        let mut consumer_settings = keys.section("consumer_settings")?;

        let mut properties = Properties::default();
        properties.take_rest(keys)?;
        properties.take_rest(&mut consumer_settings)?;
        properties.check_login(keys)?;
        properties.set_brokers(&brokers);
        let prefix = prefix.unwrap_or_else(|| "swh.journal.objects".to_owned());
        Ok(Self { properties, group_id, prefix, on_eof, start_at, create_topics, storm: None })
    }
}

fn name(text: &str) -> Option<String> {
    (!text.is_empty() && !text.contains('\0')).then(|| text.to_owned())
}

fn read_on_eof(keys: &mut Section) -> Result<OnEof, ConfigError> {
    match (keys.optional::<Setting>("on_eof")?, keys.optional("stop_on_eof")?) {
        (Some(setting), Some(_)) => Err(setting.error("`stop_on_eof` is the old form of this key; remove one of them")),
        (Some(setting), None) => {
            setting.one_of(&[("continue", OnEof::Continue), ("stop", OnEof::Stop), ("restart", OnEof::Restart)])
        }
        (None, Some(true)) => Ok(OnEof::Stop),
        (None, _) => Ok(OnEof::Continue),
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use replay_common::settings::Node;

    use super::*;

    pub(crate) fn read_kafka(keys: &str) -> Result<(JournalConfig, KafkaConfig), ConfigError> {
        let section = Node::parse(&format!("{{cls: kafka, {keys}}}")).unwrap();
        let journal = JournalConfig::read(Setting::new("journal_client", section), &Registry::new())?;
        let JournalSource::Kafka(kafka) = &journal.source else { panic!("not Kafka") };
        let kafka = kafka.clone();
        Ok((journal, kafka))
    }

    fn read(keys: &str) -> Result<KafkaConfig, ConfigError> {
        Ok(read_kafka(&format!("brokers: a, group_id: g, {keys}"))?.1)
    }

    #[test]
    fn the_map_wins_over_loose_keys_and_brokers_over_both() {
        let keys = "stop_on_eof: yes, client.id: loose, consumer_settings: {client.id: map, bootstrap.servers: b}";
        let kafka = read(keys).unwrap();
        assert_eq!(kafka.properties.to_string(), "bootstrap.servers=a client.id=map");
        assert_eq!(kafka.on_eof, OnEof::Stop);
    }

    #[test]
    fn errors_name_the_key() {
        for (keys, path, advice) in [
            ("on_eof: stop, stop_on_eof: true", "on_eof", "remove one"),
            ("on_eof: stpo", "on_eof", "did you mean `stop`"),
            ("batch_size: 0", "batch_size", "from 1"),
            ("object_types: [origin, revisions]", "object_types[1]", "did you mean `revision`"),
            ("priviledged: true", "priviledged", "did you mean `privileged`"),
        ] {
            let error = read(keys).unwrap_err();
            assert_eq!(error.path, format!("journal_client.{path}"));
            assert!(error.problem.contains(advice), "{error}");
        }
    }
}
