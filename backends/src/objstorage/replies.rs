//! What the replies of an HTTP server mean.

use futures::{StreamExt, TryStreamExt};
use replay_common::{Error, ErrorKind};
use replay_storage::objstorage::Chunks;
use reqwest::{Response, StatusCode};

use super::retry_after::with_retry_after;
use crate::http::{FIX_THE_URL, in_transport};

pub(super) fn body_of(response: Response) -> Chunks {
    response.bytes_stream().map_err(in_transport).boxed()
}

/// By its status alone. The body is never quoted, as a gateway's page may echo our headers.
pub(super) fn failure_of(response: &Response) -> Error {
    with_retry_after(classify(response.status()), response.headers())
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
