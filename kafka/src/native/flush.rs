//! Waits for a producer's queue. The crate's own wait asks librdkafka for an instant only, so that a batch may linger
//! on, and then sleeps for 100 ms.

use std::time::Duration;

use rdkafka::bindings::rd_kafka_flush;
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

/// Sends what is queued at once. Returns whether every record was answered in time.
pub fn flush<C: ProducerContext + 'static>(producer: &ThreadedProducer<C>, timeout: Duration) -> bool {
    let millis = timeout.as_millis().try_into().unwrap_or(i32::MAX);
    // SAFETY: the producer is alive. Its own thread takes the answers meanwhile.
    unsafe { rd_kafka_flush(producer.client().native_ptr(), millis) == NO_ERROR }
}
