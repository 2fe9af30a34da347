//! Requests that reach the configured registry, and nothing else.

use std::time::Duration;

use anyhow::{Context, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, StatusCode, redirect};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence. Apicurio says nothing until a whole import is done.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) const CONFLUENT_JSON: &str = "application/vnd.schemaregistry.v1+json";

/// The root of an API.
#[derive(Clone)]
pub(super) struct Endpoint {
    http: reqwest::Client,
    pub url: Url,
}

pub(super) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Endpoint {
    pub(super) fn new(url: Url) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("replay/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .build()?;
        Ok(Self { http, url })
    }

    pub(super) fn request(&self, method: Method, segments: &[impl AsRef<str>]) -> anyhow::Result<RequestBuilder> {
        Ok(self.http.request(method, below(&self.url, segments)?))
    }
}

/// Whether a path can hold it. Clients and servers resolve these three away, however they are escaped.
pub(super) fn is_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..")
}

/// Text as one segment of a path.
pub(super) fn escape(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED).to_string()
}

fn below(root: &Url, segments: &[impl AsRef<str>]) -> anyhow::Result<Url> {
    let mut path = root.path().trim_end_matches('/').to_owned();
    for segment in segments {
        let segment: &str = segment.as_ref();
        ensure!(is_segment(segment), "`{segment}` cannot be put into a URL");
        path.push('/');
        path.push_str(&escape(segment));
    }
    let mut url = root.clone();
    url.set_path(&path);
    Ok(url)
}

/// Any status is an answer, but a body of more than `limit` bytes is not.
pub(super) async fn send(request: RequestBuilder, limit: usize) -> anyhow::Result<Answer> {
    let mut response = request.send().await.context("the registry does not answer")?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.context("the registry's answer was cut off")? {
        ensure!(body.len() + chunk.len() <= limit, "the registry's answer is larger than {} MiB", limit >> 20);
        body.extend_from_slice(&chunk);
    }
    Ok(Answer { status: response.status(), headers: response.headers().clone(), body })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_stays_one_segment() {
        let root = Url::parse("https://example.org/api/").unwrap();
        for (segment, expected) in [
            ("t-value.x", Some("/api/t-value.x")),
            ("../a?b#c;d", Some("/api/..%2Fa%3Fb%23c%3Bd")),
            ("%2e%2e", Some("/api/%252e%252e")),
            (".\t.", Some("/api/.%09.")),
            ("..", None),
            ("", None),
        ] {
            assert_eq!(below(&root, &[segment]).ok().as_ref().map(Url::path), expected);
        }
    }
}
