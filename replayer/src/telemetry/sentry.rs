//! Sends ERROR lines to Sentry, when a DSN is set.

use clap::Args;
use clap::builder::BoolishValueParser;
use sentry::protocol::{Event, Level};
use sentry::{ClientInitGuard, ClientOptions, Hub};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use super::fields::Fields;

#[derive(Args)]
#[group(id = "sentry")]
pub(crate) struct Options {
    /// Send errors to this Sentry project
    #[arg(long, value_name = "DSN", global = true, env = "SWH_SENTRY_DSN", hide_env_values = true)]
    sentry_dsn: Option<String>,

    /// Accepted; Sentry's own debug output would show the DSN's key
    #[arg(long, global = true, hide = true, value_parser = BoolishValueParser::new())]
    sentry_debug: bool,

    /// Accepted
    #[arg(long, global = true, hide = true)]
    no_sentry_debug: bool,
}

/// Dropping the guard sends what is still queued.
pub(crate) fn start(options: &Options) -> Option<ClientInitGuard> {
    let dsn = options.sentry_dsn.as_deref().filter(|dsn| !dsn.is_empty())?;
    let Ok(dsn) = dsn.parse() else {
        tracing::warn!("nothing goes to Sentry: its DSN is not of the form https://KEY@HOST/PROJECT");
        return None;
    };
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let package = variable("SWH_MAIN_PACKAGE").unwrap_or_else(|| "replay".into());
    let mut client = ClientOptions::new().release(format!("{package}@{}", env!("CARGO_PKG_VERSION")));
    client.dsn = Some(dsn);
    client.environment = variable("SWH_SENTRY_ENVIRONMENT").map(Into::into);
    let guard = sentry::init(client);
    if options.sentry_debug && !options.no_sentry_debug {
        tracing::info!("errors go to Sentry");
    }
    Some(guard)
}

pub(super) struct Errors {
    /// Only the error that ends the run.
    only_the_last: bool,
}

impl Errors {
    pub(super) fn from_environment() -> Self {
        let flag = std::env::var("SWH_SENTRY_DISABLE_LOGGING_EVENTS").unwrap_or_default().to_lowercase();
        Self { only_the_last: ["t", "true", "y", "yes", "1"].contains(&flag.as_str()) }
    }
}

impl<S: tracing::Subscriber> Layer<S> for Errors {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let (level, target) = (*event.metadata().level(), super::log_names::name_of(event.metadata().target()));
        if level == tracing::Level::ERROR && (!self.only_the_last || target == "replay::exit") {
            let message = Some(Fields::of(event).message);
            Hub::main().capture_event(Event { message, level: Level::Error, logger: Some(target), ..Event::default() });
        }
    }
}
