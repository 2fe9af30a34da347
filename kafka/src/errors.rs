//! What each of Kafka's errors means. Every job asks here, so that no two judge one error differently. Pure.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use replay_common::{Error, ErrorKind};

/// The errors that call for one reaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// A broker does not answer.
    Unreachable,
    LoginRefused,
    /// A batch that librdkafka cannot decode. It goes on after some of these, and tries others for ever.
    Corrupt,
    /// For the consumer's limits, or for the topic's.
    TooLarge,
    /// The brokers will not take these records, whatever their size.
    InvalidRecords,
    /// The position lies before the log's start, or after its end.
    OutsideLog,
    UnknownTopic,
    /// The group has members, and the sender of a commit is not one of them now.
    NotMember,
    Other,
}

impl ErrorClass {
    pub fn of(code: Code) -> Self {
        use Code::*;
        match code {
            AllBrokersDown | BrokerTransportFailure | DestroyBroker | OperationTimedOut | Resolve | TimedOutQueue => {
                Self::Unreachable
            }
            Authentication | SaslAuthenticationFailed => Self::LoginRefused,
            BadCompression | BadMessage | InvalidMessage | NotImplemented => Self::Corrupt,
            MessageBatchTooLarge | MessageSizeTooLarge => Self::TooLarge,
            InvalidDifferentRecord | InvalidRecord | InvalidTimestamp | PolicyViolation => Self::InvalidRecords,
            AutoOffsetReset | LogTruncation | OffsetOutOfRange => Self::OutsideLog,
            InvalidTopic | UnknownPartition | UnknownTopic | UnknownTopicOrPartition => Self::UnknownTopic,
            IllegalGeneration | RebalanceInProgress | UnknownMemberId => Self::NotMember,
            _ => Self::Other,
        }
    }

    pub fn of_error(error: &KafkaError) -> Self {
        error.rdkafka_error_code().map_or(Self::Other, Self::of)
    }

    /// Whether a fetch that fails so will never bring its message.
    pub fn is_unreadable(self) -> bool {
        matches!(self, Self::Corrupt | Self::TooLarge)
    }

    /// Whether a delivery that fails so is the records' fault, and would fail again.
    pub fn is_rejection(self) -> bool {
        matches!(self, Self::InvalidRecords | Self::TooLarge)
    }
}

/// Whether librdkafka passes over the unreadable message by itself. `reason` is its own words.
pub fn skips_the_message(code: Code, reason: &str) -> bool {
    code == Code::NotImplemented || (code == Code::BadMessage && reason.contains("CRC"))
}

/// Whether the brokers may give this error to some partitions of a commit, and accept the others.
pub fn may_be_partial_commit(code: Code) -> bool {
    matches!(code, Code::UnknownTopicOrPartition | Code::UnknownTopicId | Code::OffsetMetadataTooLarge | Code::Unknown)
}

/// Whether a producer's fatal error says that the brokers do not let it be idempotent.
pub fn denies_idempotence(code: Code) -> bool {
    matches!(code, Code::ClusterAuthorizationFailed | Code::UnsupportedFeature | Code::UnsupportedVersion)
}

/// Classifies an error by its code alone, into a set-up error or an outage.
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
        // Any request fails so if its connection's new login does. Only the observer learns why.
        (_, Some(Code::Authentication)) => Error::new(ErrorKind::Outage, Code::Authentication.to_string()),
        (_, Some(code)) => match setup_remedy(code, "") {
            Some(remedy) => Error::setup(code.to_string(), remedy).context("Kafka"),
            None => Error::new(ErrorKind::Outage, code.to_string()),
        },
        (_, None) => Error::new(ErrorKind::Outage, error.to_string()),
    }
}

/// What the operator must do, if waiting will not help.
pub(crate) fn setup_remedy(code: Code, reason: &str) -> Option<&'static str> {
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

/// What the operator must do about a failed delivery, if sending it again will not help.
pub fn delivery_remedy(code: Code, topic_is_known: bool) -> Option<&'static str> {
    Some(match code {
        // The topic exists, and a partition has left its metadata for now.
        Code::UnknownPartition => return None,
        _ if ErrorClass::of(code) == ErrorClass::UnknownTopic && !topic_is_known => {
            "Create the topic, or correct `prefix`."
        }
        Code::InvalidRequiredAcks => "Set `acks` to `all` or 1.",
        Code::UnsupportedCompressionType => "Choose another `compression.type`.",
        // A transactional producer sends nothing outside a transaction, and we open none.
        Code::State => "Remove `transactional.id`.",
        Code::InvalidTimestamp => "Check this machine's clock against the brokers'.",
        Code::InvalidRecord => "Turn off the brokers' validation of this topic's messages.",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_delivery_that_can_never_succeed_has_a_remedy() {
        for (code, is_setup) in [
            (Code::UnknownTopic, true),
            (Code::InvalidRequiredAcks, true),
            (Code::State, true),
            (Code::InvalidTimestamp, true),
            (Code::UnknownPartition, false),
            (Code::NotEnoughReplicas, false),
            (Code::MessageTimedOut, false),
            (Code::Fatal, false),
        ] {
            assert_eq!(delivery_remedy(code, false).is_some(), is_setup, "{code}");
        }
    }
}
