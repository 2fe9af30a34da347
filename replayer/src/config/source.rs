//! Finds and reads the config file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use replay_common::Usage;
use replay_common::settings::Node;
use replay_storage::Registry;

use super::{Config, overrides};
use crate::config::Arc;

const LARGEST_FILE: u64 = 256 << 10;
const VARIABLES: [&str; 3] = ["SWH_STORAGE_CONFIG_FILE", "SWH_CONFIG_FILE", "SWH_CONFIG_FILENAME"];

/// Where the config comes from.
#[derive(Clone)]
pub(crate) struct Source {
    pub config_file: Option<PathBuf>,
    /// Each `KEY=VALUE` of `-o`.
    pub options: Vec<String>,
    pub registry: Arc<Registry>,
}

impl Source {
    pub(crate) fn load(&self) -> Result<Config, Usage> {
        self.load_with(&[])
    }

    /// Each of a command's `flags` that has a value replaces the key that it stands for.
    pub(crate) fn load_with(&self, flags: &[(&str, Option<&str>)]) -> Result<Config, Usage> {
        let quoted = |(key, value): &(&str, Option<&str>)| Some(format!("{key}={}", serde_json::json!((*value)?)));
        let flags: Vec<String> = flags.iter().filter_map(quoted).collect();
        let from_environment = std::env::var("SWH_OPTIONS").unwrap_or_default();
        let mut options: Vec<&str> = match self.options.as_slice() {
            [] => from_environment.split_whitespace().collect(),
            given => given.iter().map(String::as_str).collect(),
        };
        options.extend(flags.iter().map(String::as_str));
        let mut root = match self.path() {
            Some(path) => read(&path).map_err(|why| Usage(format!("config file {}: {why}", path.display())))?,
            None if options.is_empty() => {
                return Err(Usage("no config file: give one with -C FILE or $SWH_CONFIG_FILENAME (see --help)".into()));
            }
            None => Node::Null,
        };
        for option in options {
            overrides::apply(&mut root, option)?;
        }
        Ok(Config { root, registry: self.registry.clone() })
    }

    /// After `dump` and the `export`s, `-o` names the output file. Only the last is kept, so this reads the arguments.
    pub(crate) fn warn_of_misplaced_options(&self) {
        let words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        for key in overrides::keys_among(&words).into_iter().filter(|key| !self.sets(key)) {
            tracing::warn!(
                "-o means the output file here, so `{key}` is not set: put that -o before the command's name"
            );
        }
    }

    fn sets(&self, key: &str) -> bool {
        self.options.iter().any(|option| option.split_once('=').is_some_and(|(set, _)| set == key))
    }

    fn path(&self) -> Option<PathBuf> {
        let from_environment = || VARIABLES.iter().filter_map(std::env::var_os).find(|path| !path.is_empty());
        let mut path = self.config_file.clone().or_else(|| from_environment().map(PathBuf::from))?;
        if let (Ok(rest), Some(home)) = (path.strip_prefix("~"), std::env::home_dir()) {
            path = home.join(rest);
        }
        // Deployments often name the file without its extension.
        let with_extension = path.with_added_extension("yml");
        Some(if !path.is_file() && with_extension.is_file() { with_extension } else { path })
    }
}

fn read(path: &Path) -> Result<Node, String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)).map_err(|e| e.to_string())?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(format!("it is larger than {} KiB; is this the right file?", LARGEST_FILE >> 10));
    }
    let text = str::from_utf8(&bytes).map_err(|error| format!("{error}; save it as UTF-8"))?;
    match Node::parse(text).map_err(|error| format!("cannot be read as YAML: {error}"))? {
        root @ (Node::Map(_) | Node::Null) => Ok(root),
        _ => Err("expected sections such as `storage:` and `journal_client:`".into()),
    }
}
