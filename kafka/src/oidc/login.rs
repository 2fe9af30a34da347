//! librdkafka's OIDC properties, read as it reads them. Pure.

use std::ffi::CString;
use std::path::PathBuf;

use url::Url;

const METHOD: &str = "sasl.oauthbearer.method";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const GRANT: &str = "sasl.oauthbearer.grant.type";
const METADATA: &str = "sasl.oauthbearer.metadata.authentication.type";
const CA_LOCATION: &str = "https.ca.location";
const CA_PEM: &str = "https.ca.pem";
const UNSECURED: &str = "enable.sasl.oauthbearer.unsecure.jwt";

/// The properties that are ours to read, and never reach librdkafka.
pub(crate) const NAMES: &[&str] = &[
    METHOD,
    CLIENT_ID,
    CLIENT_SECRET,
    ENDPOINT,
    SCOPE,
    EXTENSIONS,
    GRANT,
    METADATA,
    CA_LOCATION,
    CA_PEM,
    // Only the brokers need the subject.
    "sasl.oauthbearer.sub.claim.name",
];

/// The canonical name of an OIDC property that we handle. `None` for those that go to librdkafka.
pub(crate) fn own_name(name: &str) -> Option<&str> {
    match name {
        "sasl.oauthbearer.client.credentials.client.id" => Some(CLIENT_ID),
        "sasl.oauthbearer.client.credentials.client.secret" => Some(CLIENT_SECRET),
        _ => (NAMES.contains(&name) || name.starts_with("sasl.oauthbearer.assertion.")).then_some(name),
    }
}

/// Has no `Debug`, as it holds the secret.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Login {
    pub(super) endpoint: Url,
    pub(super) client_id: String,
    pub(super) client_secret: String,
    pub(super) scope: String,
    /// Keys and values in turn.
    pub(super) extensions: Vec<CString>,
    pub(super) trust: Trust,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Trust {
    System,
    Location(PathBuf),
    Pem(String),
}

/// A property, and what is wrong with it. It never quotes a value.
type Mistake = (&'static str, &'static str);

impl Login {
    /// `None` if the client logs in by other means, or not at all.
    pub(crate) fn read<'a>(property: impl Fn(&str) -> Option<&'a str>) -> Result<Option<Self>, Mistake> {
        let given = |name| property(name).filter(|value| !value.is_empty());
        let is = |name, value: &str| given(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
        let is_not = |name, value| given(name).is_some() && !is(name, value);
        if is_not(METHOD, "oidc") && is_not(METHOD, "default") {
            return Err((METHOD, "expected `oidc` or `default`"));
        }
        let uses_sasl = is("security.protocol", "sasl_ssl") || is("security.protocol", "sasl_plaintext");
        if !uses_sasl || !(is("sasl.mechanism", "OAUTHBEARER") || is("sasl.mechanisms", "OAUTHBEARER")) {
            return Ok(None);
        }
        match (is(METHOD, "oidc"), is(UNSECURED, "true")) {
            (true, false) => {}
            (false, true) => return Ok(None),
            (true, true) => return Err((UNSECURED, "it cannot be used with OIDC; remove it")),
            (false, false) => return Err((METHOD, "OAUTHBEARER needs a source of tokens; set this to `oidc`")),
        }
        for (name, supported) in [(GRANT, "client_credentials"), (METADATA, "none")] {
            if is_not(name, supported) {
                return Err((name, "only the grant `client_credentials` is supported; use a client id and a secret"));
            }
        }
        let required = |name| given(name).ok_or((name, "OIDC needs this key; add it"));
        Ok(Some(Self {
            client_id: required(CLIENT_ID)?.to_owned(),
            client_secret: required(CLIENT_SECRET)?.to_owned(),
            endpoint: endpoint(required(ENDPOINT)?).ok_or((ENDPOINT, "expected an http or https URL"))?,
            scope: given(SCOPE).unwrap_or_default().to_owned(),
            extensions: extensions(given(EXTENSIONS).unwrap_or_default())
                .ok_or((EXTENSIONS, "expected `key=value,...` in ASCII, each key of letters alone and not `auth`"))?,
            trust: match (given(CA_LOCATION), given(CA_PEM)) {
                (Some(_), Some(_)) => return Err((CA_PEM, "it cannot be used with `https.ca.location`; remove one")),
                (None | Some("probe"), None) => Trust::System,
                (Some(path), None) => Trust::Location(path.into()),
                (None, Some(pem)) => Trust::Pem(pem.to_owned()),
            },
        }))
    }
}

fn endpoint(text: &str) -> Option<Url> {
    let text = text.trim();
    // Without a scheme, libcurl takes http.
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    let mut url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    // The client's id and secret take their place.
    url.set_username("").and(url.set_password(None)).ok()?;
    Some(url)
}

/// RFC 7628 says what keys and values may hold. A backslash keeps a comma in its value.
fn extensions(text: &str) -> Option<Vec<CString>> {
    let (mut pairs, mut characters) = (vec![String::new()], text.chars());
    while let Some(character) = characters.next() {
        match character {
            ',' => pairs.push(String::new()),
            '\\' => pairs.last_mut()?.extend(characters.next().map(unescaped)),
            _ => pairs.last_mut()?.push(character),
        }
    }
    let mut words = Vec::new();
    for pair in pairs.iter().map(|pair| pair.trim()).filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=')?;
        let is_key = !matches!(key, "" | "auth") && key.bytes().all(|byte| byte.is_ascii_alphabetic());
        if !is_key || !value.bytes().all(|byte| byte.is_ascii_graphic() || b" \t\r\n".contains(&byte)) {
            return None;
        }
        words.extend([CString::new(key).ok()?, CString::new(value).ok()?]);
    }
    Some(words)
}

fn unescaped(character: char) -> char {
    match character {
        't' => '\t',
        'n' => '\n',
        'r' => '\r',
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(changes: &[(&str, &str)]) -> Result<Option<Login>, &'static str> {
        let mut properties = crate::Properties::default();
        let base = [("security.protocol", "SASL_SSL"), ("sasl.mechanisms", "OAUTHBEARER"), (METHOD, "OIDC")];
        let client = [(CLIENT_ID, "id"), (CLIENT_SECRET, "secret"), (ENDPOINT, "https://u:p@127.0.0.1/token")];
        base.iter().chain(&client).chain(changes).for_each(|(name, value)| properties.set(name, value));
        Login::read(|name| properties.get(name)).map_err(|(name, _)| name)
    }

    #[test]
    fn a_login_is_read_only_where_it_is_used() {
        let login = read(&[(EXTENSIONS, r"a=1=2, b=x\,y,,c="), (GRANT, "client_credentials")]).unwrap().unwrap();
        assert_eq!(login.extensions, [c"a", c"1=2", c"b", c"x,y", c"c", c""].map(CString::from));
        assert_eq!(login.endpoint.as_str(), "https://127.0.0.1/token");
        for changes in [
            &[("security.protocol", "ssl")][..],
            &[("sasl.mechanisms", "PLAIN")],
            &[(METHOD, "default"), (UNSECURED, "true")],
        ] {
            assert!(read(changes).unwrap().is_none(), "{changes:?}");
        }
    }

    #[test]
    fn a_mistake_names_its_property() {
        for changes in [
            &[(METHOD, "oicd")][..],
            &[(METHOD, "")],
            &[(UNSECURED, "true")],
            &[(GRANT, "urn:ietf:params:oauth:grant-type:jwt-bearer")],
            &[(METADATA, "azure_imds")],
            &[(CLIENT_SECRET, "")],
            &[(ENDPOINT, "file:///token")],
            &[(EXTENSIONS, "auth=x")],
            &[(EXTENSIONS, "key")],
            &[(EXTENSIONS, "key=\u{1}")],
            &[(CA_PEM, "text"), (CA_LOCATION, "probe")],
        ] {
            assert_eq!(read(changes).err(), Some(changes[0].0), "{changes:?}");
        }
    }
}
