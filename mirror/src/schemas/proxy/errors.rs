//! The proxy's own answers, in the form of Confluent's errors.

use axum::http::StatusCode;

use super::{BODY_TIMEOUT, LARGEST_REQUEST};

/// The caller reads these, so none shows a name or an address of the source.
#[derive(Debug, thiserror::Error)]
pub(super) enum ProxyError {
    #[error("The schema proxy does not serve this route")]
    NoRoute,
    #[error("Subject '{0}' not found")]
    NoSubject(String),
    #[error("Schema not found")]
    NoSchema,
    #[error("The link's schemas are read-only")]
    ReadOnly,
    #[error("The link does not select the subject '{0}'")]
    NotSelected(String),
    #[error("The settings of the whole registry cannot be changed through a link")]
    Global,
    /// Holds the source's name, for the log.
    #[error("This refers to a subject that the link does not select; the proxy's log names it")]
    HiddenReference(String),
    #[error("The body is not the JSON object that this route takes")]
    Malformed,
    #[error("The body is larger than {} MiB", LARGEST_REQUEST >> 20)]
    TooLarge,
    #[error("The body did not arrive within {} s", BODY_TIMEOUT.as_secs())]
    TooSlow,
    /// Holds the cause, for the log.
    #[error("The source's registry gave no usable answer; the proxy's log says why")]
    Source(anyhow::Error),
}

impl ProxyError {
    /// The status and the `error_code`.
    pub(super) fn codes(&self) -> (StatusCode, u32) {
        match self {
            Self::NoRoute => (StatusCode::NOT_FOUND, 404),
            Self::NoSubject(_) => (StatusCode::NOT_FOUND, 40401),
            Self::NoSchema => (StatusCode::NOT_FOUND, 40403),
            Self::ReadOnly | Self::NotSelected(_) | Self::Global | Self::HiddenReference(_) => {
                (StatusCode::FORBIDDEN, 40301)
            }
            Self::Malformed => (StatusCode::BAD_REQUEST, 400),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, 413),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, 408),
            Self::Source(_) => (StatusCode::BAD_GATEWAY, 50003),
        }
    }
}
