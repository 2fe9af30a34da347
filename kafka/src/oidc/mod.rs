//! SASL OAUTHBEARER with OIDC client credentials.
//!
//! The bundled librdkafka has no libcurl, and so no OIDC of its own. Its callback for tokens runs only while a client is
//! polled, and takes no extensions. So one thread for each login fetches the tokens, and hands them to every client.

mod endpoint;
mod login;
mod tokens;

pub(super) use login::{Login, NAMES, own_name};
pub(super) use tokens::{Subscription, Tokens};
