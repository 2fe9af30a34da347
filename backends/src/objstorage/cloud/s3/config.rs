//! The keys of `cls: s3`.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AwsCredential;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section, Setting};
use replay_storage::objstorage::{Compression, Layout, ObjStorage, ObjStorageFactory};
use reqwest::Proxy;
use url::Url;

use super::requests::S3;
use crate::objstorage::cloud::client::{Client, Options};
use crate::objstorage::cloud::protocol::encode;
use crate::objstorage::cloud::store::Store;

const DEFAULT_REGION: &str = "us-east-1";

pub(crate) struct Config {
    layout: Layout,
    /// The URL of the bucket and the prefix, ending in `/`.
    folder: String,
    protocol: S3,
    timeout: Option<Duration>,
    proxy: Option<Proxy>,
}

impl ObjStorageFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let layout = Layout::read(keys, Compression::Gzip)?;
        // They tune Python's client, or retries, which are always there.
        keys.ignore(&["api_version", "retry_delay", "backoff"]);
        let region = parsed(keys, "region", "a name such as eu-west-3", |text| is_name(text).then(|| text.to_owned()))?;
        let region = region.unwrap_or_else(|| DEFAULT_REGION.to_owned());
        let bucket = keys.required::<Setting>("container_name")?;
        let bucket = bucket.parse("the name of a bucket", |text| is_name(text).then(|| text.to_owned()))?;
        let prefix = parsed(keys, "path_prefix", "a path without `.` or `..`", encode_prefix)?.unwrap_or_default();
        Ok(Self {
            layout,
            folder: format!("{}{bucket}/{prefix}", read_server(keys, &region)?),
            protocol: S3 { credential: read_credential(keys)?.map(Arc::new), region },
            timeout: keys.optional("timeout")?.filter(|timeout: &Duration| !timeout.is_zero()),
            proxy: parsed(keys, "proxy_url", "a URL such as http://host:3128", |text| Proxy::all(text).ok())?,
        })
    }

    fn describe(&self) -> String {
        let login = if self.protocol.credential.is_some() { "" } else { ", anonymous" };
        format!("{}{login}, {}", self.folder, self.layout)
    }

    fn open(&self) -> Result<Arc<dyn ObjStorage>, Error> {
        let options = Options { timeout: self.timeout, proxy: self.proxy.clone(), ..Options::default() };
        Ok(Arc::new(Store::new(Client::new(self.protocol.clone(), self.folder.clone(), options)?, self.layout)))
    }
}

/// An empty text counts as no value, as templates leave those behind.
fn parsed<T>(
    keys: &mut Section,
    key: &'static str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, ConfigError> {
    let Some(setting) = keys.optional::<Setting>(key)? else { return Ok(None) };
    setting.parse(expected, |text| if text.is_empty() { Some(None) } else { parse(text).map(Some) })
}

fn is_name(text: &str) -> bool {
    // Ceph writes a tenant's bucket with a colon.
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte))
}

/// Empty parts are dropped, as the reference's client drops them.
fn encode_prefix(prefix: &str) -> Option<String> {
    let parts = prefix.split('/').filter(|part| !part.is_empty());
    parts.map(|part| (![".", ".."].contains(&part)).then(|| encode(part) + "/")).collect()
}

fn aws_host(region: &str) -> String {
    match region {
        DEFAULT_REGION => "s3.amazonaws.com".to_owned(),
        _ if region.starts_with("cn-") => format!("s3.{region}.amazonaws.com.cn"),
        _ => format!("s3.{region}.amazonaws.com"),
    }
}

fn read_server(keys: &mut Section, region: &str) -> Result<Url, ConfigError> {
    let host = parsed(keys, "host", "a host name", |text| Some(text.to_owned()))?.unwrap_or_else(|| aws_host(region));
    let port = keys.optional::<NonZeroU32>("port")?;
    let is_secure = keys.optional("secure")?.unwrap_or(true) || port.is_some_and(|port| port.get() == 443);
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let url = Url::parse(&format!("{}://{host}{port}/", if is_secure { "https" } else { "http" })).ok();
    url.filter(|_| !host.contains(['/', '\\', '@', '?', '#']))
        .ok_or_else(|| keys.error("host", "expected a host name without a scheme or a path, and a `port` up to 65535"))
}

fn read_credential(keys: &mut Section) -> Result<Option<AwsCredential>, ConfigError> {
    let mut word = |key| {
        parsed(keys, key, "one line of text", |text| {
            (!text.trim().contains(char::is_control)).then(|| text.trim().to_owned())
        })
    };
    match (word("key")?, word("secret")?, word("token")?) {
        (Some(key_id), Some(secret_key), token) => Ok(Some(AwsCredential { key_id, secret_key, token })),
        (None, None, None) => Ok(None),
        (Some(_), None, _) => Err(keys.error("secret", "it is needed with `key`")),
        (None, ..) => Err(keys.error("key", "it is needed with `secret` or `token`")),
    }
}

#[cfg(test)]
mod tests {
    use replay_common::settings::Node;

    use super::*;

    fn read(keys: &str) -> Result<Config, ConfigError> {
        Config::read(&mut Setting::new("s3", Node::parse(&format!("{{{keys}}}")).unwrap()).read()?)
    }

    #[test]
    fn the_keys_make_the_address() {
        for (keys, folder) in [
            ("", "https://s3.amazonaws.com/b/"),
            ("region: eu-west-3, path_prefix: content", "https://s3.eu-west-3.amazonaws.com/b/content/"),
            ("region: cn-north-1, path_prefix: ''", "https://s3.cn-north-1.amazonaws.com.cn/b/"),
            ("host: h, port: 9000, secure: false, path_prefix: '/a b//c+/'", "http://h:9000/b/a%20b/c%2B/"),
            ("host: 'h:9000', region: garage", "https://h:9000/b/"),
            ("host: h, port: 443, secure: false", "https://h/b/"),
        ] {
            assert_eq!(read(&format!("container_name: b, {keys}")).unwrap().folder, folder);
        }
    }

    #[test]
    fn a_bad_value_is_named_and_not_quoted() {
        for (keys, key) in [
            ("host: 'https://h'", "host"),
            ("host: 'me:hush@h'", "host"),
            ("host: h, port: 70000", "host"),
            ("region: 'a/b'", "region"),
            ("path_prefix: a/../b", "path_prefix"),
            ("key: hush", "secret"),
            ("secret: hush", "key"),
            ("key: k, secret: s, token: \"hush\\nhush\"", "token"),
            ("proxy_url: 'http://me:hush@'", "proxy_url"),
        ] {
            let error = read(&format!("container_name: b, {keys}")).err().unwrap();
            assert_eq!(error.path, format!("s3.{key}"));
            assert!(!error.problem.contains("hush"), "{error}");
        }
        assert_eq!(read("container_name: ..").err().unwrap().path, "s3.container_name");
    }
}
