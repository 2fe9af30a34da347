//! What the replies of an HTTP server mean.

use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use replay_common::{Error, ErrorKind};
use replay_storage::objstorage::Chunks;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};

use crate::http::{FIX_THE_URL, in_transport};

pub(super) fn body_of(response: Response) -> Chunks {
    response.bytes_stream().map_err(in_transport).boxed()
}

/// By its status alone. The body is never quoted, as a gateway's page may echo our headers.
pub(super) fn failure_of(response: &Response) -> Error {
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| pause_in(value.to_str().ok()?, Utc::now()));
    asked.into_iter().fold(classify(response.status()), Error::with_retry_after)
}

fn classify(status: StatusCode) -> Error {
    let message = format!("HTTP {status}");
    match status.as_u16() {
        408 | 429 | 502..=504 => Error::new(ErrorKind::Outage, message),
        401 | 407 => Error::setup(message, "Put the right user and password in `url`."),
        300..=399 | 405 => Error::setup(message, FIX_THE_URL),
        410 | 413 | 451 => Error::new(ErrorKind::Refused, message),
        // Also 403, which is how a bucket that may not be listed says "not found".
        _ => Error::new(ErrorKind::Suspect, message),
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
