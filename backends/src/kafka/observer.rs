//! Listens to a librdkafka client, which reports most trouble aside from the call that suffers from it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::oidc::Tokens;
use crate::{Error, ErrorKind, lock};

const DRAIN_STEP: Duration = Duration::from_millis(1);
/// With its `debug` property set, a client may never fall silent.
const LONGEST_DRAIN: Duration = Duration::from_secs(1);
const TOKEN_REFUSED: &str = "The brokers refuse the token. Check `sasl.oauthbearer.scope` and `sasl.oauthbearer.extensions`, \
                             and that the brokers trust its issuer and audience and offer OAUTHBEARER.";

/// A client context that logs, and remembers what went wrong. It hears nothing unless the client is polled.
///
/// Clones share what was heard.
#[derive(Clone, Default)]
pub struct Observer(Arc<Mutex<Heard>>);

#[derive(Default)]
struct Heard {
    setup: Option<Error>,
    outage_reason: Option<String>,
    last_reason: String,
    log_lines: u64,
    /// If the client logs in with OIDC.
    tokens: Option<Arc<Tokens>>,
}

impl Heard {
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
    /// Fails once the client has met something that waiting will not mend.
    pub fn check(&self) -> Result<(), Error> {
        lock(&self.0).setup_error().map_or(Ok(()), Err)
    }

    pub(super) fn watch(&self, tokens: Arc<Tokens>) {
        lock(&self.0).tokens = Some(tokens);
    }

    /// Polls until all that has piled up is heard. Log lines come before errors, and a poll that spends its time on
    /// them returns nothing, as if the queue were empty.
    pub fn drain<T>(&self, mut poll: impl FnMut(Duration) -> Option<T>) {
        let deadline = Instant::now() + LONGEST_DRAIN;
        let log_lines = || lock(&self.0).log_lines;
        while Instant::now() < deadline {
            let before = log_lines();
            if poll(DRAIN_STEP).is_none() && log_lines() == before {
                return;
            }
        }
    }

    /// librdkafka's words for its latest error, of whatever kind.
    pub fn last_reason(&self) -> String {
        lock(&self.0).last_reason.clone()
    }

    /// Sorts the error of a call. A call to a broker that refuses us only times out, so what was heard comes first.
    pub fn explain(&self, error: &KafkaError) -> Error {
        let heard = lock(&self.0);
        let own = client_error(error);
        let no_token = heard.token_problem(ErrorKind::Outage).filter(|_| own.kind() == ErrorKind::Outage);
        match (heard.setup_error().or(no_token), &heard.outage_reason) {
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
        lock(&self.0).log_lines += 1;
        match level {
            // `FAIL` repeats what `error` is told; `CONFWARN` objects to one config serving several kinds of client.
            _ if matches!(facility, "FAIL" | "CONFWARN") => tracing::debug!(target: "librdkafka", "{message}"),
            Debug | Info | Notice => tracing::debug!(target: "librdkafka", "{facility}: {message}"),
            _ => tracing::warn!(target: "librdkafka", "{message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        reason.clone_into(&mut lock(&self.0).last_reason);
        let Some(code) = error.rdkafka_error_code().filter(|code| *code != Code::PartitionEOF) else { return };
        tracing::debug!(target: "librdkafka", "{code}: {reason}");
        let mut heard = lock(&self.0);
        let remedy = match (remedy(code, reason), &heard.tokens) {
            (Some(_), Some(tokens)) if is_about_login(code) => tokens.refused().then_some(TOKEN_REFUSED),
            (remedy, _) => remedy,
        };
        if let Some(remedy) = remedy {
            heard.setup.get_or_insert_with(|| Error::setup(reason, remedy).context("Kafka"));
        } else if code != Code::AllBrokersDown {
            heard.outage_reason = Some(reason.to_owned());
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

        impl $crate::kafka::Observed for $context {
            fn observer(&self) -> &$crate::kafka::Observer {
                &self.observer
            }
        }
    };
}

/// Sorts an error by its code alone, into a set-up error or an outage.
pub fn client_error(error: &KafkaError) -> Error {
    match (error, error.rdkafka_error_code()) {
        // The text of this one holds the value, which may be a secret.
        (KafkaError::ClientConfig(_, _, name, _), _) => {
            Error::setup(format!("librdkafka does not accept the value of `{name}`"), "Correct it in the config.")
        }
        (KafkaError::ClientCreation(why), _) => Error::setup(
            format!("cannot create a Kafka client: {why}"),
            "Correct the librdkafka settings in the config.",
        ),
        // Any request fails so if its connection's new login does. Only the observer hears why, and can judge.
        (_, Some(Code::Authentication)) => Error::new(ErrorKind::Outage, Code::Authentication.to_string()),
        (_, Some(code)) => match remedy(code, "") {
            Some(remedy) => Error::setup(code.to_string(), remedy).context("Kafka"),
            None => Error::new(ErrorKind::Outage, code.to_string()),
        },
        (_, None) => Error::new(ErrorKind::Outage, error.to_string()),
    }
}

fn is_about_login(code: Code) -> bool {
    matches!(code, Code::Authentication | Code::SaslAuthenticationFailed)
}

/// What the operator must do, if waiting will not help.
fn remedy(code: Code, reason: &str) -> Option<&'static str> {
    let mentions = |words: &[&str]| words.iter().any(|word| reason.contains(word));
    match code {
        // A broker that goes down during the login gives the same code as a wrong password.
        Code::Authentication if mentions(&["transport failure", "Timed out", "Disconnected", "destroyed"]) => None,
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
            Some("Check `sasl.username`, `sasl.password` and `sasl.mechanism`.")
        }
        Code::SSL if mentions(&["certificate", "unknown ca"]) => Some(
            "Set `ssl.ca.location` to the authority that signed the broker's certificate, and check the broker's name \
             and any client certificate.",
        ),
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => {
            Some("Ask the cluster's operator for the rights, or use a topic and group name that this user is allowed.")
        }
        Code::InvalidSessionTimeout => Some("Set `session.timeout.ms` within the range that the brokers allow."),
        Code::InconsistentGroupProtocol => {
            Some("Give every member of the group the same `partition.assignment.strategy`.")
        }
        Code::FencedInstanceId => Some("Give each worker its own `KAFKA_GROUP_INSTANCE_ID`."),
        Code::InvalidGroupId => Some("Choose another `group_id`."),
        _ => None,
    }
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
            assert_eq!(remedy(code, reason).is_some(), is_setup, "{reason}");
        }
    }
}
