//! Lists groups. Unlike `fetch_group_list`, it goes on without a silent broker, and knows groups of the new protocol.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_consumer_group_state_t as State;
use rdkafka::consumer::Consumer;
use replay_common::Error;

use super::request::{items, request, string};
use crate::Cluster;

/// Each listing takes this long while one broker is silent.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct GroupListing {
    /// With whether each has members. Brokers before Kafka 2.6 do not tell.
    pub groups: BTreeMap<String, Option<bool>>,
    /// False if some broker did not answer, so that its groups are missing.
    pub is_whole: bool,
}

impl Cluster {
    /// The consumer groups that this user may describe.
    pub fn groups(&self) -> Result<GroupListing, Error> {
        // SAFETY: the result is of this request's type, and all that is read from it lives as long as `event`.
        self.ask(|client, timeout| unsafe {
            let event = request(client.client(), timeout.min(LONGEST_WAIT), |handle, options, queue| {
                c::rd_kafka_ListConsumerGroups(handle, options, queue)
            })?;
            let result = c::rd_kafka_event_ListConsumerGroups_result(event.0);
            let listed = items(|count| c::rd_kafka_ListConsumerGroups_result_valid(result, count));
            let groups = listed.iter().map(|&group| {
                let has_members = match c::rd_kafka_ConsumerGroupListing_state(group) {
                    State::RD_KAFKA_CONSUMER_GROUP_STATE_UNKNOWN => None,
                    State::RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY | State::RD_KAFKA_CONSUMER_GROUP_STATE_DEAD => {
                        Some(false)
                    }
                    _ => Some(true),
                };
                (string(c::rd_kafka_ConsumerGroupListing_group_id(group)), has_members)
            });
            let is_whole = items(|count| c::rd_kafka_ListConsumerGroups_result_errors(result, count)).is_empty();
            Ok(GroupListing { groups: groups.collect(), is_whole })
        })
    }
}
