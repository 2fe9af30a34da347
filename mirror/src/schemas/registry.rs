//! A registry as export and import see it: Confluent's API, and Apicurio's own beside it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use replay_common::retry::retry;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::archive::LARGEST;
use super::catalog::{Catalog, Schema, Subject, Version};
use super::http::{self, Answer, CONFLUENT_JSON, Endpoint};
use crate::Registry;

pub(super) const REQUESTS_AT_ONCE: usize = 4;
/// The seconds to wait each time that a registry says it is busy.
const WAITS: [u64; 5] = [1, 2, 4, 8, 16];
pub(super) const WITH_DELETED: &[(&str, &str)] = &[("deleted", "true")];

/// Sends the credentials of the registry's URL.
pub(crate) struct Client {
    confluent: Endpoint,
    apicurio: Option<Endpoint>,
    credentials: Option<(String, SecretString)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    id: u32,
    #[serde(flatten)]
    schema: Schema,
    metadata: Option<Value>,
    rule_set: Option<Value>,
}

impl Client {
    pub(super) fn new(registry: &Registry) -> anyhow::Result<Self> {
        Ok(Self {
            confluent: Endpoint::new(registry.url.clone())?,
            apicurio: apicurio_root(&registry.url).map(Endpoint::new).transpose()?,
            credentials: registry.credentials.clone(),
        })
    }

    pub(super) fn is_apicurio(&self) -> bool {
        self.apicurio.is_some()
    }

    /// Whether it answers as a registry, and takes our credentials.
    pub(super) async fn check(&self) -> anyhow::Result<()> {
        self.get::<Vec<String>>(&["subjects"], &[]).await.map(drop)
    }

    /// The subjects that are `wanted`, and those they refer to.
    pub(crate) async fn catalog(&self, wanted: impl Fn(&str) -> bool) -> anyhow::Result<Catalog> {
        let mut catalog = Catalog { compatibility: self.level(&["config"]).await?, ..Catalog::default() };
        let (mut pending, mut others): (BTreeSet<String>, BTreeSet<String>) =
            self.subject_names().await?.into_iter().partition(|name| wanted(name));
        while !pending.is_empty() {
            let reads = std::mem::take(&mut pending).into_iter().map(|name| self.subject(name));
            let mut reads = stream::iter(reads).buffered(REQUESTS_AT_ONCE);
            while let Some(read) = reads.next().await {
                let (name, subject, schemas) = read?;
                for (id, schema) in schemas {
                    pending.extend(schema.references.iter().filter_map(|it| others.take(&it.subject)));
                    catalog.add_schema(id, schema)?;
                }
                catalog.subjects.insert(name, subject);
            }
        }
        Ok(catalog)
    }

    /// Some registries cut the list into pages. The others ignore the offset, and so bring nothing new.
    async fn subject_names(&self) -> anyhow::Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        loop {
            let known = names.len();
            let query = [("deleted", "true"), ("offset", &known.to_string())];
            names.extend(self.get::<Vec<String>>(&["subjects"], &query).await?);
            if names.len() == known {
                return Ok(names);
            }
        }
    }

    async fn subject(&self, name: String) -> anyhow::Result<(String, Subject, Vec<(u32, Schema)>)> {
        let path = ["subjects", &name, "versions"];
        let numbers: Vec<u32> = self.get(&path, WITH_DELETED).await?;
        let live: Vec<u32> = self.find(Method::GET, &path, &[], None).await?.unwrap_or_default();
        // Apicurio reports NONE for a subject that has no rule.
        let level = self.level(&["config", &name]).await?.filter(|level| level != "NONE" || !self.is_apicurio());
        let (mut subject, mut schemas) = (Subject { compatibility: level, ..Subject::default() }, Vec::new());
        for number in numbers {
            let path = ["subjects", &name, "versions", &number.to_string()];
            let Registered { id, schema, metadata, rule_set } = self.get(&path, WITH_DELETED).await?;
            if metadata.or(rule_set).is_some() {
                tracing::warn!("version {number} of `{name}` has metadata or a rule set, which an export cannot hold");
            }
            subject.versions.insert(number, Version { id, deleted: !live.contains(&number) });
            schemas.push((id, schema));
        }
        Ok((name, subject, schemas))
    }

    /// The compatibility level at `config` or `config/SUBJECT`.
    pub(super) async fn level(&self, path: &[&str]) -> anyhow::Result<Option<String>> {
        self.text_field(path, "compatibilityLevel").await
    }

    pub(super) async fn text_field(&self, path: &[&str], key: &str) -> anyhow::Result<Option<String>> {
        let answer: Option<Value> = self.find(Method::GET, path, &[], None).await?;
        Ok(answer.and_then(|answer| answer.get(key)?.as_str().map(str::to_owned)))
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> anyhow::Result<T> {
        self.call(Method::GET, path, query, None).await
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> anyhow::Result<T> {
        let (what, answer) = self.ask(method, path, query, body).await?;
        parse(answer).context(what)
    }

    /// As `call`, but 404 is `None`.
    pub(super) async fn find<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> anyhow::Result<Option<T>> {
        let (what, answer) = self.ask(method, path, query, body).await?;
        (answer.status != StatusCode::NOT_FOUND).then(|| parse(answer).context(what)).transpose()
    }

    /// Also returns how to name the request in an error.
    async fn ask(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> anyhow::Result<(String, Answer)> {
        let what = format!("{method} /{} at {}", path.join("/"), self.confluent.url);
        let mut request = self.confluent.request(method, path)?.query(query);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, CONFLUENT_JSON).body(body.to_string());
        }
        let answer = self.send(request).await.with_context(|| what.clone())?;
        Ok((what, answer))
    }

    /// All that an Apicurio registry holds, as a zip.
    pub(super) async fn download(&self) -> anyhow::Result<Vec<u8>> {
        self.administer(Method::GET, "export", None).await
    }

    /// Apicurio reports success whatever it made of the zip.
    pub(super) async fn upload(&self, zip: Vec<u8>) -> anyhow::Result<()> {
        self.administer(Method::POST, "import", Some(zip)).await.map(drop)
    }

    async fn administer(&self, method: Method, action: &str, zip: Option<Vec<u8>>) -> anyhow::Result<Vec<u8>> {
        let api = self.apicurio.as_ref().context("the registry is not Apicurio")?;
        let what = format!("{method} /admin/{action} at {}", api.url);
        let mut request = api.request(method, &["admin", action])?;
        if let Some(zip) = zip {
            request = request.header(CONTENT_TYPE, "application/zip").body(zip);
        }
        self.send(request).await.and_then(accepted).context(what)
    }

    async fn send(&self, mut request: RequestBuilder) -> anyhow::Result<Answer> {
        if let Some((user, password)) = &self.credentials {
            request = request.basic_auth(user, Some(password.expose_secret()));
        }
        let attempt = || async {
            let request = request.try_clone().context("the request cannot be repeated").map_err(Attempt::Failed)?;
            let answer = http::send(request, LARGEST).await.map_err(Attempt::Failed)?;
            let is_busy = matches!(answer.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
            if is_busy { Err(Attempt::Busy(answer)) } else { Ok(answer) }
        };
        let mut waits = WAITS.into_iter();
        let policy = |attempt: &Attempt| {
            let (Attempt::Busy(answer), Some(seconds)) = (attempt, waits.next()) else { return None };
            tracing::warn!("the registry answered {}; asking again in {seconds} s", answer.status);
            Some(Duration::from_secs(seconds))
        };
        match retry(policy, attempt).await {
            Ok(answer) | Err(Attempt::Busy(answer)) => Ok(answer),
            Err(Attempt::Failed(error)) => Err(error),
        }
    }
}

/// A request that brought no answer to go on with.
enum Attempt {
    Busy(Answer),
    Failed(anyhow::Error),
}

/// Apicurio's own API, if `url` is where it serves Confluent's.
fn apicurio_root(url: &Url) -> Option<Url> {
    let (root, _) = url.path().rsplit_once("/apis/ccompat/")?;
    let mut own = url.clone();
    own.set_path(&format!("{root}/apis/registry/v2"));
    Some(own)
}

fn parse<T: DeserializeOwned>(answer: Answer) -> anyhow::Result<T> {
    let body = accepted(answer)?;
    let json = if body.is_empty() { b"null".as_slice() } else { body.as_slice() };
    serde_json::from_slice(json).context("the answer is not a schema registry's; check the cluster's `registry`")
}

fn accepted(Answer { status, body, .. }: Answer) -> anyhow::Result<Vec<u8>> {
    if status.is_success() {
        return Ok(body);
    }
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = json.get("message").and_then(Value::as_str).map(|text| format!(" ({text:.500})")).unwrap_or_default();
    let advice = match status.as_u16() {
        300..=399 => "; redirects are not followed, so give the final URL as `registry`",
        401 | 403 => "; put a user with the rights into the `registry` URL, as in https://USER:PASSWORD@HOST",
        404 => "; `registry` must be the root of Confluent's API, on Apicurio /apis/ccompat/v6",
        _ => "",
    };
    bail!("the registry answered {status}{message}{advice}")
}
