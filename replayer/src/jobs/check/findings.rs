//! What `check` has to say. Pure.

use replay_common::Error;
use serde::Serialize;

/// The effective settings of one section of the config, secrets hidden.
#[derive(Serialize)]
pub(crate) struct Settings {
    pub section: &'static str,
    pub lines: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Finding {
    pub subject: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    Ok,
    /// A worker would run all the same.
    Warning,
    Problem,
}

impl Finding {
    pub(crate) fn new(subject: &'static str, verdict: Verdict, detail: impl ToString) -> Self {
        Self { subject, verdict, detail: detail.to_string(), remedy: None }
    }

    /// The outcome of trying a server, with what to say if it went well.
    pub(crate) fn of(subject: &'static str, outcome: Result<impl ToString, Error>) -> Self {
        match outcome {
            Ok(detail) => Self::new(subject, Verdict::Ok, detail),
            Err(error) => Self::of_error(subject, &error),
        }
    }

    pub(crate) fn of_error(subject: &'static str, error: &Error) -> Self {
        Self::new(subject, Verdict::Problem, error)
            .with_remedy(error.remedy().unwrap_or("Check its address in the config, and that it is up."))
    }

    pub(crate) fn with_remedy(self, remedy: &str) -> Self {
        Self { remedy: Some(remedy.to_owned()), ..self }
    }
}
