//! A JSON array that is printed as it grows, an item a line.

use super::values::json_text;

#[derive(Default)]
pub(super) struct JsonList {
    /// What comes before it.
    opening: String,
    has_started: bool,
}

impl JsonList {
    /// The first member of an object, which the caller goes on with.
    pub(super) fn as_member(name: &str) -> Self {
        Self { opening: format!("{{\"{name}\":"), has_started: false }
    }

    pub(super) fn item(&mut self, item: &serde_json::Value) -> String {
        let start =
            if std::mem::replace(&mut self.has_started, true) { ",".into() } else { format!("{}[", self.opening) };
        format!("{start}\n{}", json_text(item))
    }

    pub(super) fn end(&self) -> String {
        if self.has_started { "\n]".into() } else { format!("{}[]", self.opening) }
    }
}
