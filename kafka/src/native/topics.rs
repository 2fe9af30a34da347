//! A topic's id, and what this user may do with it.

use std::collections::BTreeMap;

use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_AclOperation_t::{RD_KAFKA_ACL_OPERATION_READ, RD_KAFKA_ACL_OPERATION_WRITE};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use replay_common::Error;

use super::request::{Owned, c_string, code, items, request_of_any, string};
use crate::Cluster;

/// A right counts as given if the brokers are too old to tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicDetails {
    /// New each time that the topic is created. Brokers before Kafka 2.8 have none.
    pub id: Option<String>,
    pub may_read: bool,
    pub may_write: bool,
}

impl Cluster {
    /// Leaves out the topics that are missing, or that this user may not see.
    pub fn details(&self, topics: &[&str]) -> Result<BTreeMap<String, TopicDetails>, Error> {
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        // SAFETY: the collection copies the names. The result is of this request's type, and lives as long as `event`.
        self.ask(|client, timeout| unsafe {
            let names = topics.iter().copied().map(c_string).collect::<KafkaResult<Vec<_>>>()?;
            let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
            let wanted = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let wanted = Owned::new(wanted, c::rd_kafka_TopicCollection_destroy, Code::Fail)?;
            let event = request_of_any(client.client(), timeout, topics.first().copied(), |handle, options, queue| {
                c::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
                c::rd_kafka_DescribeTopics(handle, wanted.0, options, queue);
            })?;
            let result = c::rd_kafka_event_DescribeTopics_result(event.0);
            let found = items(|count| c::rd_kafka_DescribeTopics_result_topics(result, count)).iter();
            let details = found.filter(|&&it| code(c::rd_kafka_TopicDescription_error(it)).is_none()).map(|&topic| {
                let id = c::rd_kafka_TopicDescription_topic_id(topic);
                let id = (c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id));
                let rights = items(|count| c::rd_kafka_TopicDescription_authorized_operations(topic, count));
                let may = |operation| rights.is_empty() || rights.contains(&operation);
                let details = TopicDetails {
                    id: (id != (0, 0)).then(|| format!("{:016x}{:016x}", id.0, id.1)),
                    may_read: may(RD_KAFKA_ACL_OPERATION_READ),
                    may_write: may(RD_KAFKA_ACL_OPERATION_WRITE),
                };
                (string(c::rd_kafka_TopicDescription_name(topic)), details)
            });
            Ok(details.collect())
        })
    }
}
