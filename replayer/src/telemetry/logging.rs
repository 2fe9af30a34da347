//! The log, on standard error.

use std::io::{self, Write};
use std::path::PathBuf;

use chrono::{SecondsFormat, Utc};
use clap::{Args, ValueEnum};
use replay_common::text;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use super::fields::Fields;
use super::log_names::{self, OUR_TARGETS};
use super::progress::BARS;
use super::sentry;

#[derive(Args)]
#[group(id = "logging")]
pub(crate) struct Options {
    /// debug, info, warning or error, for all or for one module (repeats) [default: info]
    #[arg(short = 'l', long, value_name = "[MODULE:]LEVEL", global = true, env = "SWH_LOG_LEVEL")]
    #[arg(value_delimiter = ' ', value_parser = directive)]
    log_level: Vec<Directive>,

    /// The form of log lines
    #[arg(long, value_name = "FORMAT", global = true, default_value = "text")]
    log_format: Format,

    /// Accepted and not read: it configures Python's logging
    #[arg(long, value_name = "FILE", global = true, hide = true, env = "SWH_LOG_CONFIG")]
    log_config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Targets and their level. Empty for the gaps between the words of the variable.
type Directive = Vec<(String, LevelFilter)>;

/// `plugins` are the crates that backends and layers come from. They log at the level of our own.
pub(crate) fn start(options: &Options, plugins: &[&str]) {
    // Libraries stay silent unless named: their lines repeat ours, and nobody has checked them for secrets.
    let mut directives: Vec<_> = OUR_TARGETS.iter().map(|target| (target.to_string(), LevelFilter::INFO)).collect();
    directives.extend(options.log_level.iter().flatten().cloned());
    let own_level = directives.iter().rfind(|(target, _)| target == "replay").map_or(LevelFilter::INFO, |it| it.1);
    let foreign = plugins.iter().filter(|name| !name.starts_with("replay")).map(|name| (name.to_string(), own_level));
    directives.splice(..0, foreign);
    let levels = Targets::new().with_targets(directives);
    tracing_subscriber::registry()
        .with(Lines(options.log_format))
        .with(sentry::Errors::from_environment())
        .with(levels)
        .init();
    if options.log_format == Format::Json {
        super::progress::hide();
    }
    if options.log_config.is_some() {
        tracing::info!("--log-config is not read, as it configures Python's logging; use -l and --log-format");
    }
}

fn directive(text: &str) -> Result<Directive, String> {
    let (module, level) = text.rsplit_once(':').unwrap_or(("", text));
    let level = match level.to_ascii_lowercase().as_str() {
        "" if module.is_empty() => return Ok(Vec::new()),
        "notset" | "debug" => LevelFilter::DEBUG,
        "info" => LevelFilter::INFO,
        "warning" | "warn" => LevelFilter::WARN,
        // An ERROR line may be the only record of a failure, so no level hides it.
        "error" | "critical" => LevelFilter::ERROR,
        _ => return Err("expected debug, info, warning or error".into()),
    };
    Ok(log_names::targets_of(module).into_iter().map(|target| (target, level)).collect())
}

struct Lines(Format);

impl<S: Subscriber> tracing_subscriber::Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Fields { message, remedy } = Fields::of(event);
        let (time, level) =
            (Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true), event.metadata().level().as_str());
        let lines = match self.0 {
            Format::Json => {
                let target = log_names::name_of(event.metadata().target());
                let mut object =
                    serde_json::json!({"timestamp": time, "level": level, "target": target, "message": message});
                if let Some(remedy) = remedy {
                    object["remedy"] = remedy.into();
                }
                format!("{object}\n")
            }
            Format::Text => {
                let advice = remedy
                    .iter()
                    .flat_map(|remedy| remedy.lines())
                    .map(|line| format!("  {}\n", text::terminal_safe(line)));
                format!("{time} {level:5} {}\n{}", text::terminal_safe(&message), advice.collect::<String>())
            }
        };
        // There is nowhere to report that the log cannot be written.
        BARS.suspend(|| io::stderr().write_all(lines.as_bytes())).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_loggers_and_levels_have_their_equivalents() {
        let targets = |text| {
            directive(text).unwrap().into_iter().map(|(target, level)| format!("{target}={level}")).collect::<Vec<_>>()
        };
        assert_eq!(targets("CRITICAL"), ["replay=error", "librdkafka=error"]);
        assert_eq!(targets("swh.journal.client.rdkafka:Debug"), ["librdkafka=debug"]);

        assert_eq!(targets("replay_kafka:warning"), ["replay_kafka=warn"]);
        assert!(directive("loud").is_err());
    }
}
