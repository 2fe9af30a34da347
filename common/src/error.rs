//! Failures of a whole call, classified by what the caller should do about them.

use std::fmt;
use std::time::Duration;

/// What a failure says about trying again. Each backend classifies its errors in one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The storage is at fault for now: no connection, deadlock, overload, failover, full disk. Wait.
    Outage,
    /// The storage or an object may be at fault: a timeout, a lost connection, anything unknown. Back off and halve.
    Suspect,
    /// An object of the batch is at fault: a constraint, a range, a size. Halve down to it.
    Refused,
    /// The operator must act: credentials, rights, the schema. Stop.
    Setup,
}

/// A failed call. Its text never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    causes: Vec<String>,
    remedy: Option<String>,
    is_blameless: bool,
    retry_after: Option<Duration>,
}

impl Error {
    /// A failure with one cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, causes: vec![message.into()], remedy: None, is_blameless: false, retry_after: None }
    }

    /// A set-up error, with what the operator should do next.
    pub fn setup(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Setup, message).with_remedy(remedy)
    }

    /// Keeps a library's whole chain of sources, as the outermost often says only "db error".
    pub fn from_source(kind: ErrorKind, source: &(dyn std::error::Error + 'static)) -> Self {
        let mut causes: Vec<String> = Vec::new();
        for cause in std::iter::successors(Some(source), |error| error.source()) {
            let text = cause.to_string();
            if !causes.last().is_some_and(|outer| outer.contains(&text)) {
                causes.push(text);
            }
        }
        Self { kind, causes, remedy: None, is_blameless: false, retry_after: None }
    }

    /// Says what was being done, or with which server.
    #[must_use]
    pub fn context(mut self, context: impl Into<String>) -> Self {
        self.causes.insert(0, context.into());
        self
    }

    /// Says what the operator should do about it.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    /// Marks a failure that is never held against an object: a suspect one that a smaller call may avoid, or the refusal
    /// to read a file that may be sound.
    #[must_use]
    pub fn blameless(self) -> Self {
        Self { is_blameless: true, ..self }
    }

    /// Says how long the server has asked to be left alone. Only object storages are given that time.
    #[must_use]
    pub fn with_retry_after(self, pause: Duration) -> Self {
        Self { retry_after: Some(pause), ..self }
    }

    /// What [`Self::with_retry_after`] has said.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// The same causes, to be waited out.
    pub fn into_outage(self) -> Self {
        Self { kind: ErrorKind::Outage, remedy: None, ..self }
    }

    /// Whether an object of the call may be the cause.
    pub fn may_blame_an_object(&self) -> bool {
        matches!(self.kind, ErrorKind::Suspect | ErrorKind::Refused) && !self.is_blameless
    }

    /// What the caller should do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// From the outermost cause to the innermost.
    pub fn causes(&self) -> &[String] {
        &self.causes
    }

    /// What the operator should do about it, if that is known.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }
}

/// The causes alone: whoever gives up prints the [remedy](Error::remedy).
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.causes.join(": "))
    }
}

impl std::error::Error for Error {}

/// A mistake on the command line or in the config that is not one key's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
