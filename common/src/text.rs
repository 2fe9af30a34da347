//! How numbers, times, tables and other people's text look on a terminal.

use std::borrow::Cow;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};

/// Such as `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Such as `1 topic` or `1,024 topics`.
pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Such as `1.5 TB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// How long `lag` takes at `rate` a second, such as `3h`. `None` if it never ends or there is nothing to do.
pub fn time_left(lag: u64, rate: f64) -> Option<String> {
    let left = Duration::try_from_secs_f64(lag as f64 / rate).ok().filter(|_| lag > 0)?;
    Some(format!("{:#}", indicatif::HumanDuration(left.min(Duration::from_secs(u32::MAX.into())))))
}

/// A table without borders, whose first column is text and whose others are numbers. Print it with `trim_fmt`.
pub fn table(headings: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(headings.iter().map(|heading| heading.to_uppercase()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 1));
        if index > 0 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
}

/// The table and a blank line, to stand above a total. Nothing if it has no rows.
pub fn paragraph(table: &Table) -> String {
    if table.is_empty() { String::new() } else { table.trim_fmt() + "\n\n" }
}

/// One line that cannot steer a terminal or pass for another line of the log.
pub fn terminal_safe(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect::<String>()
        .into()
}

/// Text from a server or the journal, made short and safe for one line of a terminal.
pub fn printable(text: &str) -> String {
    const LONGEST: usize = 400;
    let mut shown = String::new();
    for character in text.trim().chars().take(LONGEST) {
        match character {
            '\'' | '"' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    if text.trim().chars().nth(LONGEST).is_some() {
        shown.push('…');
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(terminal_safe("é\n\x1b[2J\u{202e}"), r"é\n\u{1b}[2J\u{202e}");
    }

    #[test]
    fn there_is_no_time_left_without_a_lag_or_a_rate() {
        let left = [(36_000, 2.0), (0, 2.0), (5, 0.0), (5, -1.0)].map(|(lag, rate)| time_left(lag, rate));
        assert_eq!(left, [Some("5h".to_owned()), None, None, None]);
    }
}
