//! The keys of `cls: azure`.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use object_store::azure::{AzureAccessKey, AzureCredential, split_sas};
use replay_common::Error;
use replay_common::settings::{ConfigError, Section, Setting};
use replay_storage::objstorage::{Compression, Layout, ObjStorage, ObjStorageFactory};
use url::Url;

use super::requests::Azure;
use crate::objstorage::cloud::client::{Client, Options};
use crate::objstorage::cloud::store::Store;

const DEFAULT_SUFFIX: &str = "core.windows.net";
/// What `UseDevelopmentStorage=true` stands for. Microsoft publishes this key.
const EMULATOR: &str = "BlobEndpoint=http://127.0.0.1:10000/devstoreaccount1;AccountName=devstoreaccount1;\
    AccountKey=Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

pub(crate) struct Config {
    layout: Layout,
    /// The container's URL, without a query and ending in `/`.
    folder: String,
    protocol: Azure,
    most_connections: Option<usize>,
}

impl ObjStorageFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let layout = Layout::read(keys, Compression::Gzip)?;
        // It is about the links that the reference gives to browsers.
        keys.ignore(&["use_secondary_endpoint_for_downloads"]);
        let most_connections = keys.optional("connection_limit")?.and_then(NonZeroUsize::new).map(NonZeroUsize::get);
        let (folder, protocol) = read_container(keys)?;
        Ok(Self { layout, folder, protocol, most_connections })
    }

    fn describe(&self) -> String {
        format!("{}, {}", self.folder, self.layout)
    }

    fn open(&self) -> Result<Arc<dyn ObjStorage>, Error> {
        let options = Options { most_connections: self.most_connections, ..Options::default() };
        Ok(Arc::new(Store::new(Client::new(self.protocol.clone(), self.folder.clone(), options)?, self.layout)))
    }
}

fn read_container(keys: &mut Section) -> Result<(String, Azure), ConfigError> {
    let mut setting = |key| keys.optional::<Setting>(key);
    let (connection, url) = (setting("connection_string")?, setting("container_url")?);
    let (account, key, container) = (setting("account_name")?, setting("api_secret_key")?, setting("container_name")?);
    let (server, protocol) = match (connection, url, account, key) {
        (Some(connection), ..) => from_connection_string(&connection.clone().read::<String>()?)
            .map_err(|problem| connection.error(problem))?,
        (None, Some(url), ..) => {
            return url.parse("a URL such as https://host/container?SIGNATURE", from_container_url);
        }
        (None, None, Some(account), Some(key)) => {
            let account = account.parse("the name of an account", name)?;
            let server = format!("https://{account}.blob.{DEFAULT_SUFFIX}/");
            (server, key.parse("a key in base64", |key| with_key(&account, key))?)
        }
        _ => {
            let ways =
                "give it, or `container_name` with `connection_string` or with `account_name` and `api_secret_key`";
            return Err(keys.error("container_url", ways));
        }
    };
    let container = container.ok_or_else(|| keys.error("container_name", "it is needed without `container_url`"))?;
    Ok((format!("{server}{}/", container.parse("the name of a container", name)?), protocol))
}

fn name(text: &str) -> Option<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-$".contains(&byte));
    (is_plain && !text.is_empty()).then(|| text.to_owned())
}

fn with_key(account: &str, key: &str) -> Option<Azure> {
    let key = AzureAccessKey::try_new(key.trim()).ok()?;
    Some(Azure { credential: AzureCredential::AccessKey(key).into(), account: account.to_owned() })
}

fn with_signature(signature: &str) -> Option<Azure> {
    Some(Azure { credential: AzureCredential::SASToken(split_sas(signature).ok()?).into(), account: String::new() })
}

/// Into what may be shown, ending in `/`, and the query.
fn split_url(text: &str) -> Option<(Url, String)> {
    let mut url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    // A signature that has lost its `?` would be shown as part of the address.
    if url.authority().contains('@') || url.path().contains(['=', '&', '%']) || url.fragment().is_some() {
        return None;
    }
    let query = url.query().unwrap_or_default().to_owned();
    url.set_query(None);
    url.path_segments_mut().ok()?.pop_if_empty().push("");
    Some((url, query))
}

fn from_container_url(text: &str) -> Option<(String, Azure)> {
    let (url, signature) = split_url(text).filter(|(url, _)| url.path() != "/")?;
    Some((url.into(), with_signature(&signature)?))
}

/// The account's URL, and how to sign for it.
fn from_connection_string(text: &str) -> Result<(String, Azure), &'static str> {
    let pairs = text.split(';').map(str::trim).filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').map(|(name, value)| (name.to_ascii_lowercase(), value)));
    let pairs: HashMap<_, _> = pairs.collect::<Option<_>>().ok_or("expected Name=value pairs, joined by `;`")?;
    let get = |name: &str| pairs.get(name).copied();
    if get("usedevelopmentstorage") == Some("true") {
        return from_connection_string(EMULATOR);
    }
    let endpoint = match (get("blobendpoint"), get("accountname").and_then(name)) {
        (Some(endpoint), _) => endpoint.to_owned(),
        (None, Some(account)) => {
            let (scheme, suffix) = (get("defaultendpointsprotocol"), get("endpointsuffix"));
            format!("{}://{account}.blob.{}", scheme.unwrap_or("https"), suffix.unwrap_or(DEFAULT_SUFFIX))
        }
        (None, None) => return Err("it needs a BlobEndpoint, or an AccountName of letters and digits"),
    };
    let (url, query) = split_url(&endpoint).ok_or("its endpoint is no URL such as https://host")?;
    let protocol = match (get("accountname"), get("accountkey")) {
        (Some(account), Some(key)) => with_key(account, key).ok_or("its AccountKey is not in base64")?,
        (None, Some(_)) => return Err("its AccountKey needs an AccountName"),
        (_, None) => with_signature(get("sharedaccesssignature").unwrap_or(&query))
            .ok_or("its SharedAccessSignature is not name=value pairs, joined by `&`")?,
    };
    Ok((url.into(), protocol))
}

#[cfg(test)]
mod tests {
    use replay_common::settings::Node;

    use super::*;

    fn read(keys: &str) -> Result<Config, ConfigError> {
        Config::read(&mut Setting::new("azure", Node::parse(&format!("{{{keys}}}")).unwrap()).read()?)
    }

    #[test]
    fn each_way_names_a_container_and_hides_its_secret() {
        for (keys, folder, account) in [
            ("container_url: 'https://h/other?sp=r&sig=hush'", "https://h/other/", ""),
            ("container_url: 'http://h:1/me/other/'", "http://h:1/me/other/", ""),
            ("account_name: me, api_secret_key: hush", "https://me.blob.core.windows.net/c/", "me"),
            ("connection_string: 'AccountName=me;AccountKey=hush;'", "https://me.blob.core.windows.net/c/", "me"),
            (
                "connection_string: 'accountname=me;DefaultEndpointsProtocol=http;EndpointSuffix=x'",
                "http://me.blob.x/c/",
                "",
            ),
            ("connection_string: 'BlobEndpoint=https://h/me;SharedAccessSignature=sig=hush'", "https://h/me/c/", ""),
            (
                "connection_string: UseDevelopmentStorage=true",
                "http://127.0.0.1:10000/devstoreaccount1/c/",
                "devstoreaccount1",
            ),
        ] {
            let config = read(&format!("container_name: c, {keys}")).unwrap();
            assert_eq!(config.describe(), format!("{folder}, by sha1, compression gzip"));
            assert_eq!(config.protocol.account, account);
        }
    }

    #[test]
    fn a_bad_value_is_named_and_not_quoted() {
        for (keys, key) in [
            ("account_name: me", "container_url"),
            ("container_url: 'https://h?sig=hush'", "container_url"),
            ("container_url: 'https://h/c&sig=hush'", "container_url"),
            ("container_url: 'https://me:hush@h/c'", "container_url"),
            ("account_name: me, api_secret_key: 'hush!'", "api_secret_key"),
            ("account_name: me, api_secret_key: hush", "container_name"),
            ("account_name: me, api_secret_key: hush, container_name: a/b", "container_name"),
            ("connection_string: hush", "connection_string"),
            ("connection_string: 'AccountKey=hush'", "connection_string"),
            ("connection_string: 'AccountName=me;AccountKey=hush!'", "connection_string"),
        ] {
            let error = read(keys).err().unwrap();
            assert_eq!(error.path, format!("azure.{key}"));
            assert!(!error.problem.contains("hush"), "{error}");
        }
    }
}
