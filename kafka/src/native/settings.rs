//! Changes a topic's settings. The crate's own call reports success even if the brokers refuse the change.

use std::ptr;

use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
use rdkafka::client::Client;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use replay_common::Error;

use super::request::{Owned, c_string, items, request};
use crate::admin::{Answer, TIMEOUT};
use crate::{Admin, Observer, TopicSettings};

impl Admin {
    /// Replaces all of the topic's settings.
    pub fn alter(&self, topic: &str, settings: &TopicSettings) -> Result<Answer, Error> {
        alter(self.client.inner(), topic, settings, false).map_err(|error| self.explain(&error))
    }

    /// What the brokers would answer to [`Self::alter`]. It changes nothing.
    pub fn would_alter(&self, topic: &str, settings: &TopicSettings) -> Result<Answer, Error> {
        alter(self.client.inner(), topic, settings, true).map_err(|error| self.explain(&error))
    }
}

fn alter(client: &Client<Observer>, topic: &str, settings: &TopicSettings, validate_only: bool) -> KafkaResult<Answer> {
    let topic = c_string(topic)?;
    // SAFETY: the resource copies its texts, and the request the resource. The result is of this request's type, and
    // lives as long as `event`.
    unsafe {
        let resource = c::rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic.as_ptr());
        let resource = Owned::new(resource, c::rd_kafka_ConfigResource_destroy, Code::InvalidArgument)?;
        for (name, value) in settings {
            let (name, value) = (c_string(name)?, c_string(value)?);
            c::rd_kafka_ConfigResource_set_config(resource.0, name.as_ptr(), value.as_ptr());
        }
        let mut resources = [resource.0];
        let event = request(client, TIMEOUT, |handle, options, queue| {
            c::rd_kafka_AdminOptions_set_validate_only(options, validate_only.into(), ptr::null_mut(), 0);
            c::rd_kafka_AlterConfigs(handle, resources.as_mut_ptr(), resources.len(), options, queue);
        })?;
        let result = c::rd_kafka_event_AlterConfigs_result(event.0);
        let answers = items(|count| c::rd_kafka_AlterConfigs_result_resources(result, count));
        let mut codes = answers.iter().map(|&answer| Code::from(c::rd_kafka_ConfigResource_error(answer)));
        Ok(codes.find(|code| *code != Code::NoError).map_or(Ok(()), Err))
    }
}
