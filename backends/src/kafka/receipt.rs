//! What became of a message, kept across calls so that a retry waits for it instead of sending it again.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rdkafka::error::KafkaError;
use rdkafka::producer::DeliveryFuture;

pub(super) type Acknowledgement = Shared<BoxFuture<'static, Result<(), KafkaError>>>;

/// Clones share one state.
#[derive(Clone, Default)]
pub(crate) struct Receipt(Arc<Mutex<Option<Sent>>>);

struct Sent {
    producer_id: u64,
    acknowledgement: Acknowledgement,
}

impl Receipt {
    /// Calls `send` unless the message is acknowledged, or is still in the hands of this producer.
    pub(super) fn send_once(
        &self,
        producer_id: u64,
        send: impl FnOnce() -> Result<DeliveryFuture, KafkaError>,
    ) -> Result<Acknowledgement, KafkaError> {
        let mut sent = self.0.lock();
        if let Some(earlier) = &*sent {
            let outcome = earlier.acknowledgement.clone().now_or_never();
            if outcome.map_or(earlier.producer_id == producer_id, |outcome| outcome.is_ok()) {
                return Ok(earlier.acknowledgement.clone());
            }
        }
        let outcome = send()?.map(|report| report.map_err(|_| KafkaError::Canceled)?.map(drop).map_err(|it| it.0));
        let acknowledgement = outcome.boxed().shared();
        *sent = Some(Sent { producer_id, acknowledgement: acknowledgement.clone() });
        Ok(acknowledgement)
    }

    pub(super) fn forget(&self) {
        self.0.lock().take();
    }
}
