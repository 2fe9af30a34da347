//! The names of a journal's topics. Pure.

use replay_common::settings::{ConfigError, FromSetting, Section, Setting};

const PRIVILEGED: &str = "_privileged";

/// A topic is `<prefix>.<type><suffix>`. One that has people's names is `<prefix>_privileged.<type><suffix>`.
#[derive(Clone, Debug)]
pub struct TopicNames {
    pub prefix: String,
    pub suffix: String,
}

impl TopicNames {
    pub fn ordinary(&self, object_type: &str) -> String {
        format!("{}.{object_type}{}", self.prefix, self.suffix)
    }

    pub fn privileged(&self, object_type: &str) -> String {
        format!("{}{PRIVILEGED}.{object_type}{}", self.prefix, self.suffix)
    }

    /// What stands for the type in a topic's name, if it is one of these.
    pub fn type_in<'a>(&self, topic: &'a str) -> Option<&'a str> {
        let rest = topic.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?;
        rest.strip_prefix(PRIVILEGED).unwrap_or(rest).strip_prefix('.')
    }
}

/// What one copy of the journal has around the usual topic names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Affixes {
    pub prefix: String,
    pub suffix: String,
}

impl Affixes {
    /// The names in this copy of the journal under `prefix`.
    pub fn around(&self, prefix: &str) -> TopicNames {
        TopicNames { prefix: format!("{}{prefix}", self.prefix), suffix: self.suffix.clone() }
    }
}

impl FromSetting for Affixes {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let mut keys: Section = setting.read()?;
        let affixes = Self { prefix: keys.or_default("add_prefix")?, suffix: keys.or_default("add_suffix")? };
        keys.finish().map(|()| affixes)
    }
}
