//! A [`Report`] for a person. Pure.

use std::collections::BTreeMap;

use replay_common::text::{self, count, plural, terminal_safe};
use replay_kafka::GroupMember;
use textwrap::WordSplitter::NoHyphenation;

use crate::jobs::status::{Failures, Progress, Report};

const SHORTEST_BAR: usize = 5;
const LONGEST_BAR: usize = 20;
const MOST_UNAVAILABLE: usize = 8;

type Column = (&'static str, fn(&Progress) -> String);

/// The first two give way when the terminal is too narrow.
const COLUMNS: [Column; 3] =
    [("end", |row| count(row.end)), ("committed", |row| count(row.committed)), ("lag", |row| count(row.lag))];
const PACE_COLUMNS: [Column; 2] = [
    ("rate", |row| row.pace.map(|pace| format!("{}/s", count(pace.rate.round() as u64))).unwrap_or_default()),
    ("left", |row| {
        row.pace
            .filter(|_| row.unavailable == 0)
            .and_then(|pace| text::time_left(row.lag, pace.catch_up_rate))
            .unwrap_or_default()
    }),
];

/// `heading` says what a row stands for.
pub(super) fn render(report: &Report, heading: &str, width: usize) -> String {
    let mut lines = vec![format!("Group {}", terminal_safe(&report.group)), String::new()];
    lines.extend([fitted_table(report, heading, width), String::new()]);
    if report.total.missed > 0 {
        let missed = plural(report.total.missed, "message");
        lines.push(format!("Missed: {missed} left the log before the group read them."));
    }
    if report.total.truncated > 0 {
        let logs = plural(report.total.truncated, "log");
        lines.push(format!("Truncated or recreated: {logs}. What was unread in the lost part is not stored."));
    }
    let unavailable = report.unavailable_partitions.0.iter();
    lines.extend(
        unavailable
            .clone()
            .take(MOST_UNAVAILABLE)
            .map(|(partition, reason)| format!("Unavailable: {}: {reason}", terminal_safe(&partition.to_string()))),
    );
    if unavailable.len() > MOST_UNAVAILABLE {
        lines.push(format!("Unavailable: {} more, which --json lists", unavailable.len() - MOST_UNAVAILABLE));
    }
    lines.extend(
        report
            .fill
            .as_ref()
            .map(|fill| textwrap::fill(&fill.line(), textwrap::Options::new(width).subsequent_indent("  "))),
    );
    lines.push(members(report.members.as_deref(), width));
    lines.extend(report.failures.as_ref().map(|it| failures(it, width)));
    let wrapped = |head: &str, text: &str| {
        let indented = textwrap::Options::new(width).subsequent_indent("  ").break_words(false);
        textwrap::fill(&format!("{head}: {}", terminal_safe(text)), indented.word_splitter(NoHyphenation))
    };
    lines.extend(report.storage.as_ref().map(|it| wrapped("Storage", &it.summary)));
    lines.extend(report.takedowns.as_ref().map(|it| wrapped("Takedowns", &it.summary())));
    lines.join("\n")
}

fn fitted_table(report: &Report, heading: &str, width: usize) -> String {
    let pace = PACE_COLUMNS.into_iter().filter(|_| report.total.pace.is_some());
    let mut columns: Vec<Column> = COLUMNS.into_iter().chain(pace).collect();
    let room_for_bar = |columns: &[Column]| {
        let narrowest = table(report, heading, columns, 0);
        width.saturating_sub(narrowest.lines().map(|line| line.chars().count()).max().unwrap_or(0))
    };
    for spare in [1, 0] {
        if room_for_bar(&columns) < SHORTEST_BAR {
            columns.remove(spare);
        }
    }
    table(report, heading, &columns, room_for_bar(&columns).clamp(SHORTEST_BAR, LONGEST_BAR))
}

fn table(report: &Report, heading: &str, columns: &[Column], bar_width: usize) -> String {
    let headings = columns.iter().map(|(heading, _)| *heading);
    let mut table = text::table(&[heading].into_iter().chain(headings).chain(["done"]).collect::<Vec<_>>());
    let total = (report.rows.len() > 1).then_some(("total", &report.total));
    for (name, row) in report.rows.iter().map(|(name, row)| (name.as_str(), row)).chain(total) {
        let numbers = columns.iter().map(|(_, cell)| cell(row));
        let cells = [terminal_safe(name).into_owned()].into_iter().chain(numbers).chain([bar(row, bar_width)]);
        table.add_row(cells.collect::<Vec<_>>());
    }
    table.trim_fmt()
}

/// Rounded down, so that only a row without lag looks complete.
fn bar(row: &Progress, width: usize) -> String {
    if row.unavailable > 0 {
        return format!("{}    ?", "░".repeat(width));
    }
    let part_of = |whole: usize| ((row.share_done() * whole as f64) as usize).min(whole);
    format!("{}{} {:>3}%", "█".repeat(part_of(width)), "░".repeat(width - part_of(width)), part_of(100))
}

fn members(members: Option<&[GroupMember]>, width: usize) -> String {
    let Some(members) = members else { return "Members: the brokers do not tell".into() };
    let mut by_place = BTreeMap::<String, u64>::new();
    for GroupMember { host, client_id } in members {
        *by_place.entry(format!("{client_id} at {host}")).or_default() += 1;
    }
    listing(&format!("Members: {}", members.len()), &by_place, width)
}

fn failures(failures: &Failures, width: usize) -> String {
    let total = count(failures.total);
    match &failures.error {
        Some(error) => format!("Failures: not known: {}", terminal_safe(error)),
        None if failures.complete => listing(&format!("Failures: {total}"), &failures.types, width),
        None => format!("Failures: at least {total}; `replay errors summary` counts them all"),
    }
}

/// Such as `Failures: 12 (2 release, 10 revision)`, on as many lines as it takes.
fn listing(head: &str, counts: &BTreeMap<String, u64>, width: usize) -> String {
    let mut lines = vec![head.to_owned()];
    for (index, (name, number)) in counts.iter().enumerate() {
        let (open, close) = (if index == 0 { "(" } else { "" }, if index + 1 == counts.len() { ")" } else { "," });
        let item = format!(" {open}{} {}{close}", count(*number), terminal_safe(name));
        match lines.last_mut().filter(|line| line.chars().count() + item.chars().count() <= width) {
            Some(line) => line.push_str(&item),
            None => lines.push(format!(" {item}")),
        }
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use replay_kafka::{Position, StartAt};

    use super::*;
    use crate::jobs::status::History;

    fn whole_archive(committed: i64) -> Report {
        let position = Position { start: 0, end: 28_000_000_000, committed: Some(committed), is_beyond: false };
        let member = |n| GroupMember { host: format!("192.0.2.{n}"), client_id: "evil\x1b[2J".into() };
        let positions = [("raw_extrinsic_metadata", position), ("content", position)];
        Report::new("g\n", positions, StartAt::Earliest, Some((0..9).map(member).collect()))
    }

    #[test]
    fn the_whole_archive_fits_in_80_columns_and_names_cannot_steer() {
        let (mut first, mut second) = (whole_archive(14_000_000_000), whole_archive(14_000_100_000));
        let (mut history, now) = (History::default(), Instant::now());
        history.add(&mut first, now);
        history.add(&mut second, now + Duration::from_secs(10));
        for (report, expected) in [(first, "28,000,000,000 ███░░░░  50%"), (second, "20,000/s   2w")] {
            let shown = render(&report, "type", 80);
            assert!(shown.contains(expected), "{shown}");
            assert!(shown.lines().all(|line| line.chars().count() <= 80 && !line.contains('\x1b')), "{shown}");
        }
    }
}
