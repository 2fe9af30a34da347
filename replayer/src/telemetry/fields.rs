//! The text of a log event.

use std::fmt::{self, Write};

use tracing::Event;
use tracing::field::{Field, Visit};

/// What an event says.
#[derive(Default)]
pub(super) struct Fields {
    pub message: String,
    /// What to do next, in our own words. It may span lines.
    pub remedy: Option<String>,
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
