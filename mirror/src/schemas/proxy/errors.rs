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
    #[error("A gateway could take the subject '{0}' for another path; register it on the source's registry first")]
    Ambiguous(String),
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

/// Stands for the source's own message, which may hold its address or the name of any of its subjects.
pub(super) fn refusal(status: StatusCode, code: u64, subject: Option<&str>) -> String {
    let meaning = match (code, status.as_u16()) {
        (40401, _) => "Subject not found",
        (40402, _) => "Version not found",
        (40403, _) => "Schema not found",
        (40404, _) => "The subject is soft-deleted",
        (40405, _) => "The subject must be soft-deleted first",
        (40406, _) => "The version is soft-deleted",
        (40407, _) => "The version must be soft-deleted first",
        (40408, _) => "The subject has no compatibility level of its own",
        (40409, _) => "The subject has no mode of its own",
        (42201, _) => "The schema is invalid",
        (42202, _) => "The version is invalid",
        (42203, _) => "The compatibility level is invalid",
        (42204, _) => "The mode is invalid",
        (42205, _) => "The registry's mode does not permit this",
        (42206, _) => "Another schema refers to this one",
        (_, 409) => "The schema is incompatible with an earlier one, or conflicts with the subject's state",
        _ => status.canonical_reason().unwrap_or("Refused"),
    };
    let subject = subject.map(|name| format!(" (subject '{name}')")).unwrap_or_default();
    let details = if has_details(status) { "; the proxy's log has the details" } else { "" };
    format!("{meaning}{subject}{details}")
}

/// Whether the source's message is worth a line in the log. One that refuses credentials may quote them.
pub(super) fn has_details(status: StatusCode) -> bool {
    !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)
}

impl ProxyError {
    /// The status and the `error_code`.
    pub(super) fn codes(&self) -> (StatusCode, u32) {
        match self {
            Self::NoRoute => (StatusCode::NOT_FOUND, 404),
            Self::NoSubject(_) => (StatusCode::NOT_FOUND, 40401),
            Self::NoSchema => (StatusCode::NOT_FOUND, 40403),
            Self::ReadOnly | Self::NotSelected(_) | Self::Ambiguous(_) | Self::Global | Self::HiddenReference(_) => {
                (StatusCode::FORBIDDEN, 40301)
            }
            Self::Malformed => (StatusCode::BAD_REQUEST, 400),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, 413),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, 408),
            Self::Source(_) => (StatusCode::BAD_GATEWAY, 50003),
        }
    }
}
