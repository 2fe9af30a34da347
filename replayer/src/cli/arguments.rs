//! The command line. Flags and variables keep the names that `swh storage replay` gives them.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use replay_model::ObjectType;
use replay_storage::Registry;

use super::{
    check, completions, contents, dump, errors, fill, mirror, offsets, publish, replay, schemas, show, status,
    takedowns, verify,
};
use crate::config::Source;
use crate::jobs::JobContext;
use crate::telemetry::{logging, sentry};

const EXAMPLES: &str = "\
Examples:
  replay -C replayer-config.yml check                Try the config and servers
  replay -C replayer-config.yml fill --scratch DIR   Fill an empty PostgreSQL
  replay -C replayer-config.yml                      Replay until stopped
  replay -C replayer-config.yml -t directory -n 1000 Replay 1000 directories
  replay -C replayer-config.yml -o journal_client.on_eof=stop
                                                     Stop at the journal's end
  replay -C contents.yml contents                    Copy the files
  replay -C replayer-config.yml status --watch       Watch the lag
  replay -C mirror.yml mirror                        Copy topics elsewhere
  replay -C mirror.yml schemas export -o schemas.zip Save a link's schemas
  replay -C replayer-config.yml errors summary       Count the failures
  replay -C replayer-config.yml verify --repair      Store what is missing
  replay -C replayer-config.yml verify --deep        Compare every field
  replay -C replayer-config.yml show swh:1:rev:...   Print a stored object
  replay -C replayer-config.yml takedowns list       List what is withdrawn
  replay -C replayer-config.yml dump -o journal.zst  Copy the journal to a file

Exit codes: 0 done or stopped by a signal, 1 failure, 2 bad usage or config.";

/// Replays the Software Heritage journal from Kafka into a storage
#[derive(Parser)]
#[command(name = "replay", version, after_help = EXAMPLES, max_term_width = 100, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(super) command: Option<Command>,

    #[command(flatten)]
    pub(super) common: CommonFlags,

    #[command(flatten)]
    pub(super) replay: replay::Options,

    /// Print the version
    #[arg(long, hide = true, action = clap::ArgAction::Version)]
    versions: Option<bool>,

    #[command(flatten, next_help_heading = "Logging")]
    pub logging: logging::Options,

    #[command(flatten, next_help_heading = "Logging")]
    pub sentry: sentry::Options,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print the settings in effect, and try every server
    Check(check::Options),
    /// Make the first copy of the journal in an empty PostgreSQL archive
    Fill(fill::Options),
    /// Copy the contents' files from one object storage to another, or verify them
    Contents(contents::Options),
    /// Show the lag, members and failures of the group, or of each link
    Status(status::Options),
    /// Show, export, import or move the group's offsets
    Offsets(offsets::Options),
    /// Copy topics and group offsets from one Kafka cluster to another
    Mirror(mirror::Options),
    /// Take a link's schemas along: proxy, export, import
    Schemas(schemas::Options),
    /// Count, read, retry or delete the records of failures
    Errors(errors::Options),
    /// Check that the storage has every object of the journal, and has it right
    Verify(verify::Options),
    /// Print a stored object, or why it is absent; or print a message
    Show(show::Options),
    /// List what the archive has withdrawn, and keep or remove it
    Takedowns(takedowns::Options),
    /// Copy the journal into a stream file
    Dump(dump::Options),
    /// Write a stream file to the journal's topics
    Publish(publish::Options),
    /// Print the completions for a shell
    Completions(completions::Options),
}

impl Cli {
    /// Exits with a usage error, or after `--help`.
    pub(crate) fn of_this_process() -> Self {
        // Templates leave variables empty, and mean them as unset.
        let command = Self::command().mut_args(|arg| match arg.get_env().and_then(std::env::var_os) {
            Some(value) if value.is_empty() => arg.env(None),
            // A list, whose words any white space may part.
            Some(value) if arg.get_value_delimiter().is_some() => {
                let words: &str = value.to_string_lossy().into_owned().leak();
                arg.env(None).default_values(words.split_whitespace())
            }
            _ => arg.hide_env_values(true),
        });
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }
}

/// What most commands need to know.
#[derive(Args, Clone)]
pub(super) struct CommonFlags {
    /// The config file [env: SWH_CONFIG_FILENAME]
    #[arg(short = 'C', long, value_name = "FILE", global = true, display_order = 100)]
    config_file: Option<PathBuf>,

    /// Set a config entry, such as `journal_client.on_eof=stop` (repeats) [env: SWH_OPTIONS]
    #[arg(short = 'o', long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,

    /// Only this type of object, instead of the config's `object_types` (repeats)
    #[arg(short = 't', long = "type", value_name = "TYPE", global = true, value_parser = object_type())]
    #[arg(env = "SWH_STORAGE_REPLAY_OBJECT_TYPES", value_delimiter = ' ', display_order = 101)]
    pub types: Vec<ObjectType>,

    /// Objects to store despite a wrong id, one `SWHID,computed id` a line
    #[arg(short = 'X', long, value_name = "FILE", global = true, env = "SWH_STORAGE_REPLAY_INVALID_HASHES_FILE")]
    #[arg(display_order = 102)]
    pub known_mismatched_hashes: Option<PathBuf>,
}

impl CommonFlags {
    pub(super) fn into_context(self, registry: Registry) -> JobContext {
        let Self { config_file, options, types, known_mismatched_hashes } = self;
        JobContext {
            source: Source { config_file, options, registry: Arc::new(registry) },
            types,
            known_mismatched_hashes,
        }
    }
}

fn object_type() -> impl TypedValueParser<Value = ObjectType> {
    PossibleValuesParser::new(ObjectType::ALL.map(ObjectType::name))
        .try_map(|name| ObjectType::from_name(&name).ok_or("no such type"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_lines_of_wrapper_scripts_are_accepted() {
        let line = "replay -C a -C b -n 1 -n 2 -t origin --type=release --no-sentry-debug";
        let cli = Cli::try_parse_from(line.split(' ')).unwrap();
        assert_eq!(cli.replay.stop_after_objects, Some(2));
        assert_eq!(cli.common.types, [ObjectType::Origin, ObjectType::Release]);
    }
}
