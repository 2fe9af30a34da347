//! One request to the token server, and what its answer means. No error quotes the answer, which may hold a secret.

use std::ffi::CString;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use replay_common::tls::{self, HandshakeFailure};
use replay_common::{Error, ErrorKind};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, StatusCode, redirect};
use serde_json::Value;

use super::login::{Login, Trust};

const TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_ANSWER: usize = 1 << 20;
/// Keeps the arithmetic on any expiry in range.
const LONGEST_LIFE: Duration = Duration::from_secs(365 * 86_400);
/// Those of RFC 6749, section 5.2.
const ERROR_CODES: &[&str] = &[
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

const CHECK_URL: &str = "Check `sasl.oauthbearer.token.endpoint.url`.";
const CHECK_CLIENT: &str =
    "Check `sasl.oauthbearer.client.id`, `sasl.oauthbearer.client.secret` and `sasl.oauthbearer.scope`.";
const CHECK_TRUST: &str = "Set `https.ca.location` or `https.ca.pem` to the authority that signed the token server's \
                           certificate, and check the server's name.";

/// Has no `Debug`, as it is a secret.
pub(super) struct Token {
    pub value: CString,
    pub expires: SystemTime,
}

pub(super) struct Endpoint {
    http: reqwest::Client,
    login: Login,
}

impl Endpoint {
    pub(super) fn new(login: Login) -> Result<Self, Error> {
        let unusable = |error: &(dyn std::error::Error + 'static)| {
            Error::from_source(ErrorKind::Setup, error).with_remedy(CHECK_TRUST)
        };
        let authorities = match &login.trust {
            Trust::System => None,
            Trust::Location(path) => Some(tls::certificates(path).map_err(|it| it.context("`https.ca.location`"))?),
            Trust::Pem(pem) => match openssl::x509::X509::stack_from_pem(pem.as_bytes()) {
                Ok(found) if !found.is_empty() => Some(found),
                _ => return Err(Error::setup("`https.ca.pem` holds no certificate", CHECK_TRUST)),
            },
        };
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("replay/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .timeout(TIMEOUT);
        if let Some(authorities) = authorities {
            let bundle = Certificate::from_pem_bundle(&tls::to_pem(&authorities)?);
            builder = builder.tls_certs_only(bundle.map_err(|error| unusable(&error))?);
        }
        Ok(Self { http: builder.build().map_err(|error| unusable(&error))?, login })
    }

    /// Once the server `has_served` a token, the address is known to be right, and only a refusal is a set-up error.
    pub(super) async fn fetch(&self, has_served: bool) -> Result<Token, Error> {
        let answer = self.ask().await.map_err(in_transport);
        let is_refusal = answer.as_ref().is_ok_and(|(status, body)| refuses_the_client(*status, body));
        answer.and_then(|(status, body)| token_in(status, &body, SystemTime::now())).map_err(|error| {
            let error =
                if has_served && !is_refusal { Error::new(ErrorKind::Outage, error.to_string()) } else { error };
            error.context(format!("the token server at {}", self.login.endpoint.origin().ascii_serialization()))
        })
    }

    async fn ask(&self) -> reqwest::Result<(StatusCode, Vec<u8>)> {
        let Login { endpoint, client_id, client_secret, scope, .. } = &self.login;
        // librdkafka escapes neither the scope nor the credentials, so configs hold them as they are to be sent.
        let scope = if scope.is_empty() { String::new() } else { format!("&scope={scope}") };
        let request = (self.http.post(endpoint.clone()))
            .basic_auth(client_id, Some(client_secret))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(format!("grant_type=client_credentials{scope}"));
        let (mut response, mut body) = (request.send().await?, Vec::new());
        while body.len() <= LARGEST_ANSWER
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok((response.status(), body))
    }
}

/// Keycloak also answers 400 while its own database is down, with `unauthorized_client`.
fn refuses_the_client(status: StatusCode, body: &[u8]) -> bool {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    status == StatusCode::UNAUTHORIZED || (status == StatusCode::BAD_REQUEST && answer["error"] == "invalid_client")
}

fn in_transport(error: reqwest::Error) -> Error {
    let error = Error::from_source(ErrorKind::Outage, &error.without_url());
    match HandshakeFailure::in_error(&error.to_string()) {
        Some(HandshakeFailure::ServerUntrusted) => Error::setup(error.to_string(), CHECK_TRUST),
        Some(HandshakeFailure::NotTls | HandshakeFailure::ClientRejected) => Error::setup(error.to_string(), CHECK_URL),
        None => error,
    }
}

fn token_in(status: StatusCode, body: &[u8], now: SystemTime) -> Result<Token, Error> {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    let code = answer["error"].as_str().filter(|code| ERROR_CODES.contains(code));
    let said = format!("it answers {status}{}", code.map(|code| format!(" ({code})")).unwrap_or_default());
    match status.as_u16() {
        200..300 => {}
        408 | 425 | 429 | 500.. => return Err(Error::new(ErrorKind::Outage, said)),
        300..400 => return Err(Error::setup(format!("{said}, and a redirect is never followed"), CHECK_URL)),
        400 | 401 | 403 => return Err(Error::setup(said, CHECK_CLIENT)),
        _ => return Err(Error::setup(said, CHECK_URL)),
    }
    let unusable = |why: &str| Error::setup(format!("its answer {why}"), CHECK_URL);
    let is_token = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    let text = answer["access_token"].as_str().filter(is_token).ok_or_else(|| unusable("has no `access_token`"))?;
    let seconds_now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let life = expiry_claim(text).map(|expiry| expiry - seconds_now).or(answer["expires_in"].as_f64());
    let life = life.ok_or_else(|| unusable("does not say when the token expires"))?;
    if life <= 0.0 {
        return Err(Error::setup("its token has expired already", "Check this machine's clock against the server's."));
    }
    let expires = now + Duration::from_secs_f64(life.min(LONGEST_LIFE.as_secs_f64()));
    Ok(Token { value: CString::new(text).unwrap_or_default(), expires })
}

/// The `exp` of a JWT. The signature is the brokers' to check.
fn expiry_claim(token: &str) -> Option<f64> {
    let mut payload = token.split('.').nth(1)?.replace('-', "+").replace('_', "/");
    payload.push_str(&"=".repeat(payload.len().next_multiple_of(4) - payload.len()));
    serde_json::from_slice::<Value>(&openssl::base64::decode_block(&payload).ok()?).ok()?["exp"].as_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The token's life in seconds, at the time 1000.
    fn life(status: u16, body: &str) -> Result<u64, Error> {
        let now = UNIX_EPOCH + Duration::from_secs(1000);
        let token = token_in(StatusCode::from_u16(status).unwrap(), body.as_bytes(), now)?;
        Ok(token.expires.duration_since(now).unwrap().as_secs())
    }

    fn with_claims(claims: &str) -> String {
        let payload = openssl::base64::encode_block(claims.as_bytes()).replace('+', "-").replace('/', "_");
        format!(r#"{{"access_token": "hush.{}.hush", "expires_in": 7}}"#, payload.trim_end_matches('='))
    }

    #[test]
    fn a_token_lasts_until_its_claim_or_else_as_the_answer_says() {
        for (claims, expected) in [
            (r#"{"sub":"???>>>","exp":1060}"#, 60),
            (r#"{"exp": 1060.5}"#, 60),
            (r#"{"exp":1e300}"#, LONGEST_LIFE.as_secs()),
            ("opaque", 7),
            ("", 7),
        ] {
            assert_eq!(life(200, &with_claims(claims)), Ok(expected), "{claims}");
        }
    }

    #[test]
    fn a_server_whose_database_is_down_does_not_refuse_the_client() {
        let refuses =
            |code: &str| refuses_the_client(StatusCode::BAD_REQUEST, format!(r#"{{"error": "{code}"}}"#).as_bytes());
        assert_eq!(["invalid_client", "unauthorized_client"].map(refuses), [true, false]);
    }

    #[test]
    fn an_answer_without_a_token_is_classified_and_never_quoted() {
        for (status, body, kind) in [
            (503, "hush", ErrorKind::Outage),
            (429, r#"{"error": "hush"}"#, ErrorKind::Outage),
            (401, r#"{"error": "invalid_client", "error_description": "hush"}"#, ErrorKind::Setup),
            (307, "hush", ErrorKind::Setup),
            (404, "hush", ErrorKind::Setup),
            (200, "[\"hush\"]", ErrorKind::Setup),
            (200, r#"{"access_token": "hush"}"#, ErrorKind::Setup),
            (200, r#"{"access_token": "hush\u0001", "expires_in": 7}"#, ErrorKind::Setup),
            (200, &with_claims(r#"{"exp": 999}"#), ErrorKind::Setup),
        ] {
            let error = life(status, body).unwrap_err();
            assert_eq!((error.kind(), error.to_string().contains("hush")), (kind, false), "{status} {body}");
        }
    }
}
