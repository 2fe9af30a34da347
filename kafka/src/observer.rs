//! Collects a librdkafka client's errors and log, as it reports most causes by callback and not to the failing call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use replay_common::{Error, ErrorKind};

use crate::errors::{ErrorClass, client_error, setup_remedy};
use crate::oidc::Tokens;

const DRAIN_STEP: Duration = Duration::from_millis(1);
/// With its `debug` property set, a client may never fall silent.
const LONGEST_DRAIN: Duration = Duration::from_secs(1);
const TOKEN_REFUSED: &str = "The brokers refuse the token. Check `sasl.oauthbearer.scope` and `sasl.oauthbearer.extensions`, \
                             and that the brokers trust its issuer and audience and offer OAUTHBEARER.";

/// A client context that logs, and remembers what went wrong. It learns nothing unless the client is polled.
///
/// Clones share one state.
#[derive(Clone, Default)]
pub struct Observer(Arc<Mutex<Reported>>);

#[derive(Default)]
struct Reported {
    setup: Option<Error>,
    outage_reason: Option<String>,
    last_reason: String,
    log_lines: u64,
    is_quiet: bool,
    /// If the client logs in with OIDC.
    tokens: Option<Arc<Tokens>>,
}

impl Reported {
    fn token_problem(&self, kind: ErrorKind) -> Option<Error> {
        self.tokens.as_ref()?.problem().filter(|problem| problem.kind() == kind)
    }

    fn setup_error(&self) -> Option<Error> {
        self.token_problem(ErrorKind::Setup).or_else(|| self.setup.clone())
    }
}

/// A client context that has an [`Observer`].
pub trait Observed: ClientContext {
    fn observer(&self) -> &Observer;
}

impl Observed for Observer {
    fn observer(&self) -> &Observer {
        self
    }
}

impl Observer {
    /// For a client whose owner reports its failures: librdkafka's own warnings go to the debug log.
    pub fn quiet() -> Self {
        Self(Arc::new(Mutex::new(Reported { is_quiet: true, ..Reported::default() })))
    }

    /// Fails once the client has met something that waiting will not mend.
    pub fn check(&self) -> Result<(), Error> {
        self.0.lock().setup_error().map_or(Ok(()), Err)
    }

    pub(super) fn watch(&self, tokens: Arc<Tokens>) {
        self.0.lock().tokens = Some(tokens);
    }

    /// Polls until librdkafka's queue of events is empty. Log lines come before errors, and a poll that spends its time on
    /// them returns nothing, as if the queue were empty.
    pub fn drain<T>(&self, mut poll: impl FnMut(Duration) -> Option<T>) {
        let deadline = Instant::now() + LONGEST_DRAIN;
        let log_lines = || self.0.lock().log_lines;
        while Instant::now() < deadline {
            let before = log_lines();
            if poll(DRAIN_STEP).is_none() && log_lines() == before {
                return;
            }
        }
    }

    /// librdkafka's words for its latest error, of whatever kind.
    pub fn last_reason(&self) -> String {
        self.0.lock().last_reason.clone()
    }

    /// Classifies a call's error. A refused login shows there only as a timeout, so what the callbacks reported wins.
    pub fn explain(&self, error: &KafkaError) -> Error {
        let reported = self.0.lock();
        let own = client_error(error);
        let no_token = reported.token_problem(ErrorKind::Outage).filter(|_| own.kind() == ErrorKind::Outage);
        match (reported.setup_error().or(no_token), &reported.outage_reason) {
            (Some(cause), _) => cause,
            (None, Some(reason)) if own.kind() == ErrorKind::Outage => {
                Error::new(ErrorKind::Outage, reason).context(own.to_string())
            }
            _ => own,
        }
    }
}

impl ClientContext for Observer {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        use RDKafkaLogLevel::{Debug, Info, Notice};
        self.0.lock().log_lines += 1;
        match level {
            // `FAIL` repeats what `error` is told; `CONFWARN` objects to one config serving several kinds of client.
            _ if matches!(facility, "FAIL" | "CONFWARN") => tracing::debug!(target: "librdkafka", "{message}"),
            _ if self.0.lock().is_quiet => tracing::debug!(target: "librdkafka", "{facility}: {message}"),
            Debug | Info | Notice => tracing::debug!(target: "librdkafka", "{facility}: {message}"),
            _ => tracing::warn!(target: "librdkafka", "{message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        reason.clone_into(&mut self.0.lock().last_reason);
        let Some(code) = error.rdkafka_error_code().filter(|code| *code != Code::PartitionEOF) else { return };
        tracing::debug!(target: "librdkafka", "{code}: {reason}");
        let mut reported = self.0.lock();
        let remedy = match (setup_remedy(code, reason), &reported.tokens) {
            (Some(_), Some(tokens)) if ErrorClass::of(code) == ErrorClass::LoginRefused => {
                tokens.refused().then_some(TOKEN_REFUSED)
            }
            (remedy, _) => remedy,
        };
        if let Some(remedy) = remedy {
            reported.setup.get_or_insert_with(|| Error::setup(reason, remedy).context("Kafka"));
        } else if code != Code::AllBrokersDown {
            reported.outage_reason = Some(reason.to_owned());
        }
    }

    fn stats_raw(&self, _: &[u8]) {}
}

impl ConsumerContext for Observer {}

/// Implements `ClientContext` for a context with callbacks of its own, through the [`Observer`] in its field `observer`.
#[macro_export]
macro_rules! observed_context {
    ($context:ty) => {
        impl ::rdkafka::ClientContext for $context {
            fn log(&self, level: ::rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
                ::rdkafka::ClientContext::log(&self.observer, level, facility, message);
            }

            fn error(&self, error: ::rdkafka::error::KafkaError, reason: &str) {
                ::rdkafka::ClientContext::error(&self.observer, error, reason);
            }

            fn stats_raw(&self, _: &[u8]) {}
        }

        impl $crate::Observed for $context {
            fn observer(&self) -> &$crate::Observer {
                &self.observer
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_behind_many_log_lines_is_heard() {
        let (observer, mut polls) = (Observer::default(), 0);
        observer.drain(|_| {
            polls += 1;
            match polls {
                ..100 => observer.log(RDKafkaLogLevel::Error, "FAIL", "SSL handshake failed"),
                100 => observer.error(KafkaError::Global(Code::SSL), "certificate verify failed"),
                _ => {}
            }
            (polls == 100).then_some(())
        });
        assert_eq!((polls, observer.check().map_err(|error| error.kind())), (101, Err(ErrorKind::Setup)));
    }

    #[test]
    fn a_call_that_fails_in_a_login_is_judged_by_what_was_heard() {
        let (observer, failed) = (Observer::default(), KafkaError::ConsumerCommit(Code::Authentication));
        assert_eq!(observer.explain(&failed).kind(), ErrorKind::Outage);
        observer.error(KafkaError::Global(Code::Authentication), "invalid credentials");
        assert_eq!(observer.explain(&failed).kind(), ErrorKind::Setup);
    }

    #[test]
    fn only_what_waiting_cannot_mend_has_a_remedy() {
        for (code, reason, is_setup) in [
            (Code::Authentication, "SASL authentication error: invalid credentials", true),
            (Code::Authentication, "SASL mechanism handshake failed: Local: Broker transport failure", false),
            (Code::SSL, "SSL handshake failed: certificate verify failed", true),
            (Code::SSL, "SSL handshake failed: unexpected eof while reading", false),
            (Code::GroupAuthorizationFailed, "", true),
            (Code::AllBrokersDown, "1/1 brokers are down", false),
            (Code::Resolve, "Failed to resolve", false),
        ] {
            assert_eq!(setup_remedy(code, reason).is_some(), is_setup, "{reason}");
        }
    }
}
