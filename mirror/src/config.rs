//! The `mirror` section.

use std::fmt;

use percent_encoding::percent_decode_str;
use replay_common::Usage;
use replay_common::settings::{ConfigError, FromSetting, Section, Setting};
use replay_kafka::Properties;
use secrecy::SecretString;
use url::Url;

use crate::names::{Kind, Naming, Transform, is_plain};
use crate::patterns::Patterns;

#[derive(Debug)]
pub struct MirrorConfig {
    /// Never empty, and no two have the same name.
    pub links: Vec<Link>,
}

/// One way from a cluster to another. It displays as its name, `SOURCE:TARGET`.
#[derive(Clone, Debug)]
pub struct Link {
    pub source: ClusterConfig,
    pub target: ClusterConfig,
    pub(crate) topics: Naming,
    pub(crate) groups: Naming,
    /// Whether a copy may share its topic with records from elsewhere.
    pub merge: bool,
    /// Whether the access rules of its topics and groups go along.
    pub acls: bool,
    pub schemas: Schemas,
    /// The subjects to take beside those of its topics.
    pub(crate) subjects: Patterns,
}

/// An entry of `clusters`.
#[derive(Clone, Debug)]
pub struct ClusterConfig {
    pub alias: String,
    pub properties: Properties,
    pub registry: Option<Registry>,
}

#[derive(Clone, Debug)]
pub struct Registry {
    /// Without the credentials, so it may be shown.
    pub url: Url,
    /// The user and the password that the URL had.
    pub credentials: Option<(String, SecretString)>,
}

/// What the schema proxy lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schemas {
    Inactive,
    Proxied,
    ReadOnly,
}

const MODES: [(&str, Schemas); 3] =
    [("inactive", Schemas::Inactive), ("proxied", Schemas::Proxied), ("read-only", Schemas::ReadOnly)];

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.alias, self.target.alias)
    }
}

impl FromSetting for MirrorConfig {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let mut keys: Section = setting.read()?;
        let clusters = keys.required::<Section>("clusters")?.take_rest();
        let clusters: Vec<ClusterConfig> =
            clusters.into_iter().map(|(alias, it)| ClusterConfig::read(alias, it)).collect::<Result<_, _>>()?;
        let mut links: Vec<Link> = Vec::new();
        for setting in keys.required::<Vec<Setting>>("links")? {
            let link = Link::read(setting.clone().read()?, &clusters)?;
            if links.iter().any(|earlier| earlier.to_string() == link.to_string()) {
                return Err(setting.error(format!("there is a link {link} already; give a cluster a second alias")));
            }
            links.push(link);
        }
        if links.is_empty() {
            return Err(keys.error("links", "name at least one link"));
        }
        keys.finish().map(|()| Self { links })
    }
}

impl MirrorConfig {
    /// The links with these names, or all if there are none.
    pub fn choose(self, names: &[String]) -> Result<Vec<Link>, Usage> {
        let mut links = self.links;
        if let Some(unknown) = names.iter().find(|name| !links.iter().any(|link| link.to_string() == **name)) {
            return Err(Usage(format!("--link {unknown}: the config has no such link; it has {}", listed(&links))));
        }
        links.retain(|link| names.is_empty() || names.contains(&link.to_string()));
        Ok(links)
    }

    /// The link named, or the only one.
    pub fn choose_one(self, names: &[String]) -> Result<Link, Usage> {
        let [link] = <[Link; 1]>::try_from(self.choose(names)?)
            .map_err(|links| Usage(format!("choose one of {} with --link", listed(&links))))?;
        Ok(link)
    }
}

fn listed(links: &[Link]) -> String {
    links.iter().map(Link::to_string).collect::<Vec<_>>().join(", ")
}

impl ClusterConfig {
    fn read(alias: String, setting: Setting) -> Result<Self, ConfigError> {
        if alias.is_empty() || !is_plain(&alias) {
            return Err(setting.error("an alias is made of A-Z, a-z, 0-9, `.`, `_` and `-`"));
        }
        let mut keys: Section = setting.read()?;
        let registry = keys.optional("registry")?;
        let brokers = Properties::read_brokers(&mut keys)?;
        let mut properties = Properties::default();
        properties.take_rest(&mut keys)?;
        properties.check_login(&keys)?;
        properties.set_brokers(&brokers);
        Ok(Self { alias, properties, registry })
    }
}

impl FromSetting for Registry {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.parse("an http or https URL without a query; percent-encode any password in it", |text| {
            let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
            // A password with a bare `/`, `?` or `#` would end up in the part that is shown.
            if url.query().or(url.fragment()).is_some() || url.path().contains('@') {
                return None;
            }
            let decoded = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
            let credentials = match (url.username(), url.password()) {
                ("", None) => None,
                (user, password) => Some((decoded(user)?, decoded(password.unwrap_or_default())?.into())),
            };
            url.set_username("").and(url.set_password(None)).ok()?;
            Some(Self { url, credentials })
        })
    }
}

impl Link {
    /// Its settings in effect, a line each, secrets hidden.
    pub fn describe(&self) -> Vec<String> {
        let cluster = |role, ClusterConfig { properties, registry, .. }: &ClusterConfig| {
            let registry = registry.as_ref().map(|it| format!(" registry={}", it.url)).unwrap_or_default();
            format!("  {role}: {properties}{registry}")
        };
        vec![
            format!("link {self}"),
            cluster("source", &self.source),
            cluster("target", &self.target),
            format!("  topics: {}", self.topics),
            format!("  groups: {}", self.groups),
            format!("  merge: {}", self.merge),
            format!("  acls: {}", self.acls),
            format!("  schemas: {}", MODES.iter().find(|(_, mode)| *mode == self.schemas).map_or("", |(name, _)| name)),
        ]
    }

    fn read(mut keys: Section, clusters: &[ClusterConfig]) -> Result<Self, ConfigError> {
        let mut cluster = |key| {
            let setting: Setting = keys.required(key)?;
            let alias: String = setting.clone().read()?;
            let aliases = clusters.iter().map(|cluster| cluster.alias.as_str()).collect::<Vec<_>>().join(", ");
            let unknown = || setting.error(format!("expected an alias of `mirror.clusters`: {aliases}"));
            clusters.iter().find(|cluster| cluster.alias == alias).cloned().ok_or_else(unknown)
        };
        let (source, target) = (cluster("source")?, cluster("target")?);
        if source.alias == target.alias {
            return Err(keys.error("target", "expected another cluster than the source"));
        }
        let topics = Naming {
            kind: Kind::Topic,
            transform: transform(keys.optional("topic_name_transform")?, Kind::Topic, &source.alias)?,
            include: keys.or_default("topics")?,
            exclude: keys.or_default("exclude")?,
        };
        let groups = Naming {
            kind: Kind::Group,
            transform: transform(keys.optional("group_id_transform")?, Kind::Group, &source.alias)?,
            include: match keys.optional("groups")? {
                Some(patterns) => patterns,
                None => Patterns::parse(".*").map_err(|problem| keys.error("groups", problem))?,
            },
            exclude: Patterns::default(),
        };
        let schemas = keys.optional::<Setting>("schemas")?.map_or(Ok(Schemas::Inactive), |it| it.one_of(&MODES))?;
        let merge = keys.or_default("merge")?;
        let acls = keys.or_default("acls")?;
        let subjects = keys.or_default("subjects")?;
        keys.finish().map(|()| Self { source, target, topics, groups, merge, acls, schemas, subjects })
    }
}

#[derive(Clone, Copy)]
enum Type {
    None,
    Rename,
    UseAlias,
    AliasPrefix,
}

fn transform(keys: Option<Section>, kind: Kind, alias: &str) -> Result<Transform, ConfigError> {
    const TYPES: [(&str, Type); 4] = [
        ("none", Type::None),
        ("rename", Type::Rename),
        ("use_alias", Type::UseAlias),
        ("alias_prefix", Type::AliasPrefix),
    ];
    let use_alias = || Transform { add_suffix: format!(".{alias}"), ..Transform::default() };
    let (default, types) = match kind {
        Kind::Topic => (use_alias(), &TYPES[..]),
        Kind::Group => (Transform::default(), &TYPES[..2]),
    };
    let Some(mut keys) = keys else { return Ok(default) };
    let transform = match keys.required::<Setting>("type")?.one_of(types)? {
        Type::None => Transform::default(),
        Type::Rename => keys.required("rename")?,
        Type::UseAlias => use_alias(),
        Type::AliasPrefix => {
            let separator = keys.optional("separator")?.unwrap_or_else(|| ".".to_owned());
            Transform { add_prefix: format!("{alias}{separator}"), ..Transform::default() }
        }
    };
    keys.finish().map(|()| transform)
}

impl FromSetting for Transform {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let mut keys: Section = setting.read()?;
        let transform = Self {
            remove_prefix: keys.or_default("remove_prefix")?,
            remove_suffix: keys.or_default("remove_suffix")?,
            add_prefix: keys.or_default("add_prefix")?,
            add_suffix: keys.or_default("add_suffix")?,
        };
        keys.finish().map(|()| transform)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use replay_common::settings::Node;
    use secrecy::ExposeSecret;

    use super::*;

    pub(crate) fn read(old: &str, links: &str) -> Result<MirrorConfig, ConfigError> {
        let clusters = format!("{{old: {{brokers: a, {old}}}, new: {{brokers: b}}}}");
        Setting::new("mirror", Node::parse(&format!("{{clusters: {clusters}, links: [{links}]}}")).unwrap()).read()
    }

    /// From `old` to `new`.
    pub(crate) fn link(keys: &str) -> Result<Link, ConfigError> {
        Ok(read("", &format!("{{source: old, target: new, {keys}}}"))?.links.remove(0))
    }

    #[test]
    fn errors_name_the_key() {
        for (keys, path) in [
            ("topics: [a, '*']", "topics[1]"),
            ("topic: a", "topic"),
            ("source: odl", "source"),
            ("target: old", "target"),
            ("schemas: yes", "schemas"),
            ("group_id_transform: {type: use_alias}", "group_id_transform.type"),
            ("topic_name_transform: {type: none, rename: {add_prefix: a}}", "topic_name_transform.rename"),
            ("topic_name_transform: {type: rename, rename: {prefix: a}}", "topic_name_transform.rename.prefix"),
        ] {
            assert_eq!(link(keys).unwrap_err().path, format!("mirror.links[0].{path}"));
        }
        let twice = "{source: old, target: new}, {source: old, target: new}";
        assert_eq!(read("", twice).unwrap_err().path, "mirror.links[1]");
    }

    #[test]
    fn a_registrys_password_is_kept_apart() {
        let with = |url| read(&format!("registry: '{url}'"), "{source: old, target: new}");
        let config = with("https://me:p%40ss@example.org/api").unwrap();
        let Registry { url, credentials } = config.links[0].source.registry.clone().unwrap();
        let (user, password) = credentials.unwrap();
        assert_eq!((url.as_str(), user.as_str(), password.expose_secret()), ("https://example.org/api", "me", "p@ss"));
        assert!(!format!("{config:?}").contains("p@ss"));
        for bad in ["example.org:8081", "https://me:12/34@example.org", "https://me:12#34@example.org"] {
            assert_eq!(with(bad).unwrap_err().path, "mirror.clusters.old.registry");
        }
    }
}
