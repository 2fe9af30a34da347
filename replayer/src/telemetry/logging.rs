//! The log, on standard error.

use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::path::PathBuf;

use chrono::{SecondsFormat, Utc};
use clap::{Args, ValueEnum};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use super::progress::BARS;
use super::{sentry, text};

const OUR_TARGETS: &[&str] = &["replay", "librdkafka"];

/// The Python loggers that deployments name, and what stands for them here. The first match counts.
const PYTHON_LOGGERS: &[(&str, &[&str])] = &[
    ("swh.journal.client.rdkafka", &["librdkafka"]),
    ("swh.journal", &["replay::journal", "librdkafka"]),
    ("swh.storage.replay", &["replay"]),
    ("swh.storage.proxies", &["replay_backends::layers"]),
    ("swh.storage", &["replay"]),
];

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

pub(crate) fn start(options: &Options) {
    // Libraries stay silent unless named: their lines repeat ours, and nobody has checked them for secrets.
    let mut directives: Vec<_> = OUR_TARGETS.iter().map(|target| (target.to_string(), LevelFilter::INFO)).collect();
    directives.extend(options.log_level.iter().flatten().cloned());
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
    let targets = match PYTHON_LOGGERS.iter().find(|(logger, _)| module.starts_with(logger)) {
        Some((_, targets)) => targets,
        None if matches!(module, "" | "swh") => OUR_TARGETS,
        None => &[module][..],
    };
    Ok(targets.iter().map(|target| (target.to_string(), level)).collect())
}

/// What an event says.
#[derive(Default)]
pub(super) struct Fields {
    pub message: String,
    /// What to do next, in our own words. It may span lines.
    remedy: Option<String>,
}

impl Fields {
    pub(super) fn of(event: &Event<'_>) -> Self {
        let mut fields = Self::default();
        event.record(&mut fields);
        fields
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "remedy" => self.remedy = Some(value.to_owned()),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message.insert_str(0, &format!("{value:?}")),
            name => write!(self.message, " {name}={value:?}").unwrap_or(()),
        }
    }
}

struct Lines(Format);

impl<S: Subscriber> tracing_subscriber::Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Fields { message, remedy } = Fields::of(event);
        let (time, level) =
            (Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true), event.metadata().level().as_str());
        let lines = match self.0 {
            Format::Json => {
                let target = event.metadata().target();
                let mut object =
                    serde_json::json!({"timestamp": time, "level": level, "target": target, "message": message});
                if let Some(remedy) = remedy {
                    object["remedy"] = remedy.into();
                }
                format!("{object}\n")
            }
            Format::Text => {
                let advice =
                    remedy.iter().flat_map(|remedy| remedy.lines()).map(|line| format!("  {}\n", text::harmless(line)));
                format!("{time} {level:5} {}\n{}", text::harmless(&message), advice.collect::<String>())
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
        assert_eq!(targets("replay::engine:warning"), ["replay::engine=warn"]);
        assert!(directive("loud").is_err());
    }
}
