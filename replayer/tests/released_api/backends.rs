use std::fmt::{Debug, Display};
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};
use replay_backends::kafka::{Destination, Observer, Outgoing, Properties, Publisher, client_error};
use replay_backends::settings::{ByteSize, ConfigError, FromSetting, Node, Section, Setting};
use replay_backends::*;
use replay_model::{Object, ObjectType, Reference};
use secrecy::SecretString;

type Read<T> = Result<T, ConfigError>;

/// Has only the methods that the traits require.
struct Outsider {
    observer: Observer,
}

observed_context!(Outsider);

#[async_trait]
impl Storage for Outsider {
    async fn add(&self, batch: &[Arc<Object>]) -> Result<Vec<Refusal>, Error> {
        self.screen(batch).await
    }

    async fn missing(&self, _: &[Entry]) -> Result<Vec<usize>, Error> {
        Ok(Vec::new())
    }

    async fn add_references(&self, _: &[Reference]) -> Result<(), Error> {
        Ok(())
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }
}

impl FromSetting for Outsider {
    fn from_setting(_: Setting) -> Read<Self> {
        Ok(Self { observer: Observer::default() })
    }
}

#[rustfmt::skip]
fn types(config: StorageConfig, message: Outgoing) {
    fields!(Refusal { index: usize, reason: Reason, causes: Vec<String> });
    fields!(Deadlines { call: Duration, poison_after: Duration });
    fields!(Tenacity { errors: u64, window_size: u64 });
    fields!(ConfigError { path: String, problem: String });
    fields!(Destination { properties: Properties, prefix: String, suffix: String, anonymize: bool, flush_timeout: Duration });
    let _: fn(usize) -> ByteSize = ByteSize;
    let _: (Option<Tenacity>, Option<Access>, String) = (config.tenacity, config.check, message.topic);

    variants!(Access { Read, Write });
    variants!(Reason { BlockedOrigin, HashCollision, Unacceptable, Poison });
    variants!(ErrorKind { Outage, Suspect, Refused, Setup });
    variants!(Node { Null, Scalar(String), List(Vec<Node>), Map(Vec<(String, Node)>), Tagged });

    implement!([Copy + Debug + Ord] Access);
    implement!([Copy + Debug + Eq] Reason, ErrorKind, Deadlines, Tenacity, ByteSize);
    implement!([Clone + Debug + Eq] Refusal, Error, ConfigError, Node, Properties);
    implement!([Clone + Debug] Setting, Destination);
    implement!([Debug] Section, StorageConfig);
    implement!([Default + Clone] Deadlines, Tenacity, Outages, Observer, Properties);
    implement!([Display] Properties, Destination);
    implement!([std::error::Error] Error, ConfigError);
    implement!([Sized] Patience, Publisher, Outgoing);
    implement!([Storage] Persistent);
    implement!([ClientContext] Outsider);
    implement!([ConsumerContext] Observer);
    implement!([FromSetting]
        StorageConfig, Setting, Section, Vec<Outsider>, String, SecretString, PathBuf, bool, ObjectType, u16, u32, u64,
        usize, i32, i64, NonZeroU32, NonZeroU64, NonZeroUsize, f64, Duration, ByteSize);
}

fn storages(outages: &Outages, error: Error) {
    let _: fn(&StorageConfig) -> Result<Arc<dyn Storage>, Error> = StorageConfig::open;
    let _: fn(&StorageConfig) -> Vec<(&'static str, Trial<'_>)> = StorageConfig::trials;
    let _: fn(Trial<'static>) -> BoxFuture<'static, Result<&'static str, Error>> = |trial| trial;
    let _: [fn(&StorageConfig) -> bool; 2] = [StorageConfig::is_durable, StorageConfig::takes_standard_output];
    let _: fn(&StorageConfig) -> usize = StorageConfig::default_concurrency;
    let _: fn(&mut StorageConfig, &mut Section) -> Read<()> = StorageConfig::read_own_settings;
    let _: fn(&StorageConfig) -> Vec<String> = StorageConfig::describe;
    let _: fn(Arc<dyn Storage>, Deadlines, Outages) -> Persistent = Persistent::new;
    let _: fn(Persistent) -> Persistent = Persistent::without_evidence;

    let _: [Error; 2] = [Error::new(ErrorKind::Setup, ""), Error::setup("", String::new())];
    let _: Error = error.context("").with_remedy("");
    let _: fn(ErrorKind, &(dyn std::error::Error + 'static)) -> Error = Error::from_source;
    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&Error) -> Option<&str> = Error::remedy;

    let _: fn(&Outages, &str) -> Patience = Outages::patience;
    let _: Result<u8, Error> = outages.wait_out("", || true, || Ok(0));
    let _: fn(&Outages) -> Vec<String> = Outages::ongoing;
    let _: fn(&Outages) -> Vec<(String, Duration)> = Outages::durations;
    let _: fn(&mut Patience, &dyn Display) -> Duration = Patience::failed;
    let _: fn(&mut Patience) = Patience::succeeded;
}

fn settings(setting: &Setting, section: &Section) {
    let _: Result<Node, Box<dyn std::error::Error>> = Node::parse("").map_err(Box::from);
    let _: for<'a> fn(&'a Node, &str) -> Option<&'a Node> = Node::get;
    let _: Setting = Setting::new("", Node::Null);
    let _: fn(&Setting) -> &Node = Setting::node;
    let _: fn(Setting) -> Read<bool> = Setting::read;
    let _: [ConfigError; 2] = [setting.error(""), section.error("", "")];
    let _: [Read<u8>; 2] = [setting.parse("", |_: &str| None), setting.one_of(&[("", 0)])];
    let _: fn(&mut Section, &'static str) -> Read<Option<bool>> = Section::optional;
    let _: [fn(&mut Section, &'static str) -> Read<bool>; 2] = [Section::required, Section::or_default];
    let _: fn(&mut Section, &'static str) -> Read<Section> = Section::section;
    let _: fn(&mut Section, &[&'static str]) = Section::ignore;
    let _: fn(&mut Section) -> Vec<(String, Setting)> = Section::take_rest;
    let _: fn(Section) -> Read<()> = Section::finish;
}

async fn kafka(mut properties: Properties, observer: &Observer, publisher: &Publisher, batch: &[Vec<Outgoing>]) {
    let _: fn(&mut Properties, &mut Section) -> Read<()> = Properties::take_rest;
    let _: fn(&mut Section) -> Read<String> = Properties::read_brokers;
    let _: fn(&mut Properties, &str) = Properties::set_brokers;
    let _: fn(&Properties) -> &str = Properties::brokers;
    let _: for<'a> fn(&'a Properties, &str) -> Option<&'a str> = Properties::get;
    let _: fn(&Properties, &str) -> Option<u64> = Properties::number;
    let _: fn(&mut Properties, &str) -> Option<String> = Properties::remove;
    let _: fn(&Properties) -> ClientConfig = Properties::client_config;
    properties.set("", 1);
    properties.set_default("", true);
    let _: Option<(&str, &str)> = properties.shown().next();

    let _: fn(&KafkaError) -> Error = client_error;
    let _: fn(&Observer) -> Result<(), Error> = Observer::check;
    let _: fn(&Observer) -> String = Observer::last_reason;
    let _: fn(&Observer, &KafkaError) -> Error = Observer::explain;
    observer.drain(|_: Duration| None::<u8>);

    let _: Duration = Destination::DEFAULT_FLUSH_TIMEOUT;
    let _: fn(&Destination, ObjectType) -> Vec<String> = Destination::topics;
    let _: fn(&Destination, ObjectType, &[u8]) -> Outgoing = Destination::message_without_object;
    let _: fn(&Destination, &Object, &[u8]) -> Vec<Outgoing> = Destination::messages_as_read;
    let _: fn(Destination) -> Result<Publisher, Error> = Publisher::new;
    let _: Result<Vec<Refusal>, Error> = publisher.send_items(batch).await;
}
