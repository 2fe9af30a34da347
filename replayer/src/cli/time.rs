//! A time on the command line.

/// A date, or a date and a time, in UTC unless it has an offset. Or how long ago.
pub(super) fn parse(text: &str) -> Result<chrono::DateTime<chrono::Utc>, String> {
    let completed = ["", "Z", ":00Z", "T00:00:00Z"].iter().find_map(|rest| format!("{text}{rest}").parse().ok());
    let ago = || {
        let duration = chrono::TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?;
        chrono::Utc::now().checked_sub_signed(duration).filter(|_| text != "0")
    };
    let expected = "expected a time such as 2026-03-01, 2026-03-01T12:00:00Z, or 2h for two hours ago";
    completed.or_else(ago).ok_or_else(|| expected.to_owned())
}
