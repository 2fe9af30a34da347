//! A JSON array that is printed as it grows, an item a line.

use super::values::json_text;

#[derive(Default)]
pub(super) struct JsonList {
    has_started: bool,
}

impl JsonList {
    pub(super) fn item(&mut self, item: &serde_json::Value) -> String {
        format!("{}\n{}", if std::mem::replace(&mut self.has_started, true) { ',' } else { '[' }, json_text(item))
    }

    pub(super) fn end(&self) -> &'static str {
        if self.has_started { "\n]" } else { "[]" }
    }
}
