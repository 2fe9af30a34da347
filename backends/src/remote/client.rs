//! One call over HTTP.

use bytes::Bytes;
use replay_common::Error;
use replay_model::Value;
use reqwest::StatusCode;
use url::Url;

use super::errors::{self, Failure};
use crate::http::{Config, HttpClient, in_transport};

const DEEPEST_REPLY: usize = 64;

pub(super) struct Client(HttpClient);

impl Client {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        HttpClient::new(config).map(Self)
    }

    pub(super) fn url(&self) -> &Url {
        self.0.url()
    }

    pub(super) async fn call(&self, route: &str, body: Vec<u8>) -> Result<Value, Failure> {
        self.call_with(route, body, decode).await
    }

    /// For a reply that may be too large for a [`Value`].
    pub(super) async fn call_undecoded(&self, route: &str, body: Vec<u8>) -> Result<Bytes, Failure> {
        self.call_with(route, body, |reply| Some(reply.clone())).await
    }

    async fn call_with<T>(&self, route: &str, body: Vec<u8>, read: fn(&Bytes) -> Option<T>) -> Result<T, Failure> {
        let address = format!("{}{route}", self.url());
        let reply = self.post(route, body).await.and_then(|(status, reply)| {
            status.is_success().then(|| read(&reply)).flatten().ok_or_else(|| failure(status, &reply))
        });
        reply.map_err(|failure| failure.context(format!("POST {address}")))
    }

    async fn post(&self, route: &str, body: Vec<u8>) -> Result<(StatusCode, Bytes), Failure> {
        let response = self.0.call(route).body(body).send().await.map_err(in_transport)?;
        let status = response.status();
        Ok((status, response.bytes().await.map_err(in_transport)?))
    }
}

fn decode(reply: &Bytes) -> Option<Value> {
    Value::decode(reply, DEEPEST_REPLY).ok()
}

fn failure(status: StatusCode, reply: &Bytes) -> Failure {
    let names_a_mask = || reply.windows(errors::MASKED.len()).any(|part| part == errors::MASKED.as_bytes());
    match decode(reply) {
        // That exception has maps as keys, which no `Value` has.
        None if status == StatusCode::BAD_REQUEST && names_a_mask() => errors::masked().into(),
        exception => errors::in_reply(status, exception),
    }
}
