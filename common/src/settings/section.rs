//! Walks a config tree, keeping the path and noticing keys that nobody asked for.

use super::{ConfigError, Node};

/// A value and its path.
#[derive(Clone, Debug)]
pub struct Setting {
    path: String,
    node: Node,
}

impl Setting {
    /// `path` is empty for a whole file.
    pub fn new(path: impl Into<String>, node: Node) -> Self {
        Self { path: path.into(), node }
    }

    /// The value as it was written.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Reads the value as a `T`.
    pub fn read<T: FromSetting>(self) -> Result<T, ConfigError> {
        T::from_setting(self)
    }

    /// An error at this value's path.
    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError { path: self.path.clone(), problem: problem.into() }
    }

    /// Reads a scalar with `parse`; `expected` completes "expected …".
    pub fn parse<T>(&self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, ConfigError> {
        let found = match &self.node {
            Node::Scalar(text) => return parse(text).ok_or_else(|| self.error(format!("expected {expected}"))),
            Node::Null => "nothing",
            Node::Tagged => "a YAML tag; put a value that starts with `!` in quotes",
            Node::List(_) => "a list",
            Node::Map(_) => "a map",
        };
        Err(self.error(format!("expected {expected}, found {found}")))
    }

    /// Reads one of a few names, in any case.
    pub fn one_of<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T, ConfigError> {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        let expected = format!("one of {}", names.join(", "));
        let text = self.parse(&expected, |text| Some(text.trim().to_owned()))?;
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text)) {
            Some((_, choice)) => Ok(choice.clone()),
            None => Err(self.error(match nearest(&text, names) {
                Some(name) => format!("expected {expected}; did you mean `{name}`?"),
                None => format!("expected {expected}"),
            })),
        }
    }
}

/// A type that a config value can be read as.
pub trait FromSetting: Sized {
    /// Make errors with [`Setting::error`], so that they name the key.
    fn from_setting(setting: Setting) -> Result<Self, ConfigError>;
}

impl FromSetting for Setting {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        Ok(setting)
    }
}

/// A lone value counts as a list of one.
impl<T: FromSetting> FromSetting for Vec<T> {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let Node::List(items) = setting.node else { return Ok(vec![setting.read()?]) };
        let at = |index| format!("{}[{index}]", setting.path);
        items.into_iter().enumerate().map(|(index, item)| Setting::new(at(index), item).read()).collect()
    }
}

/// A map whose keys are taken one by one. [`Section::finish`] then reports what is left.
#[derive(Debug)]
pub struct Section {
    path: String,
    entries: Vec<(String, Node)>,
    known: Vec<&'static str>,
    only_warns: bool,
}

impl FromSetting for Section {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let entries = match setting.node {
            Node::Map(entries) => entries,
            Node::Null => Vec::new(),
            _ => return Err(setting.error("expected a map of keys and values")),
        };
        Ok(Self { path: setting.path, entries, known: Vec::new(), only_warns: false })
    }
}

impl Section {
    /// Takes a key. A null value counts as absent.
    pub fn optional<T: FromSetting>(&mut self, key: &'static str) -> Result<Option<T>, ConfigError> {
        self.known.push(key);
        let Some(index) = self.entries.iter().position(|(name, _)| name == key) else { return Ok(None) };
        match self.entries.remove(index).1 {
            Node::Null => Ok(None),
            node => Setting::new(self.path_of(key), node).read().map(Some),
        }
    }

    /// Takes a key that must be there.
    pub fn required<T: FromSetting>(&mut self, key: &'static str) -> Result<T, ConfigError> {
        self.optional(key)?.ok_or_else(|| match nearest(key, self.entries.iter().map(|(name, _)| name.as_str())) {
            Some(typo) => self.error(key, format!("this key is required; is `{}` meant to be `{key}`?", shown(typo))),
            None => self.error(key, "this key is required; add it"),
        })
    }

    /// Takes a key, or gives `T::default()` if it is absent.
    pub fn or_default<T: FromSetting + Default>(&mut self, key: &'static str) -> Result<T, ConfigError> {
        Ok(self.optional(key)?.unwrap_or_default())
    }

    /// Takes a nested map, which is empty if absent.
    pub fn section(&mut self, key: &'static str) -> Result<Section, ConfigError> {
        let empty = Setting::new(self.path_of(key), Node::Null);
        self.optional(key)?.unwrap_or(empty).read()
    }

    /// Accepts keys that have no effect here.
    pub fn ignore(&mut self, keys: &[&'static str]) {
        self.known.extend(keys);
        self.entries.retain(|(name, _)| !keys.contains(&name.as_str()));
    }

    /// Takes every key that is left, for maps whose keys the user chooses.
    pub fn take_rest(&mut self) -> Vec<(String, Setting)> {
        let rest = std::mem::take(&mut self.entries);
        rest.into_iter().map(|(key, node)| (key.clone(), Setting::new(self.path_of(&key), node))).collect()
    }

    /// Whether `key` is there and not yet taken, even with a null value.
    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|(name, _)| name == key)
    }

    /// The keys asked for so far.
    pub fn known_keys(&self) -> &[&'static str] {
        &self.known
    }

    /// An error at the path of `key`.
    pub fn error(&self, key: &str, problem: impl Into<String>) -> ConfigError {
        ConfigError { path: self.path_of(key), problem: problem.into() }
    }

    /// Fails on the first key that was not taken.
    pub fn finish(self) -> Result<(), ConfigError> {
        for (key, _) in &self.entries {
            if !self.only_warns {
                return Err(self.unknown(key));
            }
            tracing::warn!("ignoring {}", self.unknown(key));
        }
        Ok(())
    }

    /// Has [`Self::finish`] only warn of keys that were not taken, for the places where `swh storage replay` ignores them.
    pub fn only_warn_of_unknown_keys(&mut self) {
        self.only_warns = true;
    }

    fn unknown(&self, key: &str) -> ConfigError {
        let advice = match nearest(key, self.known.iter().copied()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None if self.known.is_empty() => "remove it".to_owned(),
            None => format!("the keys here are {}", self.known.join(", ")),
        };
        self.error(key, format!("unknown key; {advice}"))
    }

    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { shown(key) } else { format!("{}.{}", self.path, shown(key)) }
    }
}

/// A key as errors show it. `{password:secret}`, with its space forgotten, is one key: the value is left out.
fn shown(key: &str) -> String {
    match key.split_once([':', '=', ' ']) {
        Some((name, _)) => format!("{name}…"),
        None => key.to_owned(),
    }
}

/// The candidate that `word` is probably a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_ascii_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_ascii_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= (candidate.len().max(word.len()) / 3).max(1))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}
