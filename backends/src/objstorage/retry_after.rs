//! The pause that an HTTP server asks for.

use std::time::Duration;

use chrono::{DateTime, Utc};
use replay_common::Error;
use reqwest::header::{HeaderMap, RETRY_AFTER};

pub(super) fn with_retry_after(error: Error, headers: &HeaderMap) -> Error {
    match headers.get(RETRY_AFTER).and_then(|value| pause_in(value.to_str().ok()?, Utc::now())) {
        Some(pause) => error.with_retry_after(pause),
        None => error,
    }
}

/// `Retry-After` is seconds, or a date.
fn pause_in(header: &str, now: DateTime<Utc>) -> Option<Duration> {
    let until = || (DateTime::parse_from_rfc2822(header).ok()?.to_utc() - now).to_std().ok();
    header.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_asked_for_in_either_form() {
        for (header, seconds) in [("7", Some(7)), ("Thu, 01 Jan 1970 00:01:00 GMT", Some(60)), ("-1", None), ("", None)]
        {
            assert_eq!(pause_in(header, DateTime::UNIX_EPOCH), seconds.map(Duration::from_secs), "{header}");
        }
    }
}
