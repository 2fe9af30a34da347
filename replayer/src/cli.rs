//! The command line. Flags and variables keep the names that `swh storage replay` gives them.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, FromArgMatches, Parser, ValueEnum};
use replay_model::ObjectType;

use crate::commands::Command;
use crate::config::Source;
use crate::telemetry::{logging, sentry};

const EXAMPLES: &str = "\
Examples:
  replay -C replayer-config.yml check                Try the config and servers
  replay -C replayer-config.yml                      Replay until stopped
  replay -C replayer-config.yml -t directory -n 1000 Replay 1000 directories
  replay -C replayer-config.yml -o journal_client.on_eof=stop
                                                     Stop at the journal's end
  replay -C replayer-config.yml status --watch       Watch the lag
  replay -C mirror.yml mirror                        Copy topics elsewhere
  replay -C mirror.yml schemas export -o schemas.zip Save a link's schemas
  replay -C replayer-config.yml errors summary       Count the failures
  replay -C replayer-config.yml verify --repair      Store what is missing
  replay -C replayer-config.yml dump -o journal.zst  Copy the journal to a file

Exit codes: 0 done or stopped by a signal, 1 failure, 2 bad usage or config.";

/// Replays the Software Heritage journal from Kafka into a storage
#[derive(Parser)]
#[command(name = "replay", version, after_help = EXAMPLES, max_term_width = 100, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub common: Common,

    /// Stop after this many messages; 0 leaves it to the config
    #[arg(short = 'n', long, value_name = "N", env = "SWH_STORAGE_REPLAY_STOP_AFTER_OBJECTS")]
    pub stop_after_objects: Option<u64>,

    /// What to ask of the storage at start [default: write]
    #[arg(long, value_name = "RIGHTS", ignore_case = true, env = "SWH_STORAGE_CHECK_CONFIG")]
    pub check_config: Option<CheckConfig>,

    /// Wait for topics that do not exist yet, instead of exiting with 2
    #[arg(long)]
    pub wait_for_topics: bool,

    /// Print the version
    #[arg(long, hide = true, action = clap::ArgAction::Version)]
    versions: Option<bool>,

    #[command(flatten, next_help_heading = "Logging")]
    pub logging: logging::Options,

    #[command(flatten, next_help_heading = "Logging")]
    pub sentry: sentry::Options,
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
pub(crate) struct Common {
    #[command(flatten)]
    pub source: Source,

    /// Only this type of object, instead of the config's `object_types` (repeats)
    #[arg(short = 't', long = "type", value_name = "TYPE", global = true, value_parser = object_type())]
    #[arg(env = "SWH_STORAGE_REPLAY_OBJECT_TYPES", value_delimiter = ' ', display_order = 101)]
    pub types: Vec<ObjectType>,

    /// Objects to store despite a wrong id, one `SWHID,computed id` a line
    #[arg(short = 'X', long, value_name = "FILE", global = true, env = "SWH_STORAGE_REPLAY_INVALID_HASHES_FILE")]
    #[arg(display_order = 102)]
    pub known_mismatched_hashes: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum CheckConfig {
    No,
    Read,
    Write,
}

fn object_type() -> impl TypedValueParser<Value = ObjectType> {
    PossibleValuesParser::new(ObjectType::ALL.map(ObjectType::name))
        .try_map(|name| ObjectType::from_name(&name).ok_or("no such type"))
}

/// A date, or a date and a time, in UTC unless it has an offset. Or how long ago.
pub(crate) fn time(text: &str) -> Result<chrono::DateTime<chrono::Utc>, String> {
    let completed = ["", "Z", ":00Z", "T00:00:00Z"].iter().find_map(|rest| format!("{text}{rest}").parse().ok());
    let ago = || {
        let duration = chrono::TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?;
        chrono::Utc::now().checked_sub_signed(duration).filter(|_| text != "0")
    };
    let expected = "expected a time such as 2026-03-01, 2026-03-01T12:00:00Z, or 2h for two hours ago";
    completed.or_else(ago).ok_or_else(|| expected.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_lines_of_wrapper_scripts_are_accepted() {
        let line = "replay -C a -C b -n 1 -n 2 -t origin --type=release --no-sentry-debug";
        let cli = Cli::try_parse_from(line.split(' ')).unwrap();
        assert_eq!(cli.stop_after_objects, Some(2));
        assert_eq!(cli.common.types, [ObjectType::Origin, ObjectType::Release]);
    }
}
