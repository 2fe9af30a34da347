//! A gateway that has lost its server may answer any request with a page of its own, and the status 200.

use reqwest::header::{CONTENT_TYPE, HeaderMap};

pub(super) fn is_web_page(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().to_ascii_lowercase().starts_with(b"text/html"))
}
