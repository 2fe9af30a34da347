//! One request of librdkafka's admin API, on a queue of its own.

use std::ffi::{CStr, CString, c_char};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use crate::Observer;
use crate::leaders::answering_broker;

/// librdkafka answers by itself once the request has timed out.
const GRACE_MS: i32 = 2000;

/// A pointer that is not null, and how to free it.
pub(super) struct Owned<T>(pub *mut T, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or is the caller's to free with `destroy`.
    pub(super) unsafe fn new(
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T),
        if_null: Code,
    ) -> KafkaResult<Self> {
        if pointer.is_null() { Err(KafkaError::Global(if_null)) } else { Ok(Self(pointer, destroy)) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised this.
        unsafe { self.1(self.0) }
    }
}

/// `send` starts the request. Returns its result, which is no error.
pub(super) fn request(
    client: &Client<Observer>,
    timeout: Duration,
    send: impl FnOnce(*mut c::rd_kafka_t, *mut c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
) -> KafkaResult<Owned<c::rd_kafka_event_t>> {
    let (handle, millis) = (client.native_ptr(), timeout.as_millis().min(60_000) as i32);
    // SAFETY: the client outlives the call. A request copies its options, and keeps its own reference to the queue.
    unsafe {
        let queue = Owned::new(c::rd_kafka_queue_new(handle), c::rd_kafka_queue_destroy, Code::Fail)?;
        let options = c::rd_kafka_AdminOptions_new(handle, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy, Code::Fail)?;
        c::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, ptr::null_mut(), 0);
        send(handle, options.0, queue.0);
        let event = c::rd_kafka_queue_poll(queue.0, millis + GRACE_MS);
        let event = Owned::new(event, c::rd_kafka_event_destroy, Code::OperationTimedOut)?;
        match Code::from(c::rd_kafka_event_error(event.0)) {
            Code::NoError => Ok(event),
            code => Err(KafkaError::Global(code)),
        }
    }
}

/// The same, for a question that any broker can answer. `topic` keeps the search for one short.
pub(super) fn request_of_any(
    client: &Client<Observer>,
    timeout: Duration,
    topic: Option<&str>,
    send: impl FnOnce(*mut c::rd_kafka_t, *mut c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
) -> KafkaResult<Owned<c::rd_kafka_event_t>> {
    let broker = answering_broker(client, topic);
    request(client, timeout, |handle, options, queue| {
        if let Some(broker) = broker {
            // SAFETY: the options are alive.
            unsafe { c::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0) };
        }
        send(handle, options, queue);
    })
}

/// # Safety
/// `list` returns null, or as many items as it counts, which last for `'a`.
pub(super) unsafe fn items<'a, T>(list: impl FnOnce(*mut usize) -> *const T) -> &'a [T] {
    let mut count = 0;
    let first = list(&mut count);
    // SAFETY: promised by the caller.
    if first.is_null() { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

/// # Safety
/// `text` is null or a C string.
pub(super) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: promised by the caller.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// # Safety
/// `error` is null or an error of librdkafka.
pub(super) unsafe fn code(error: *const c::rd_kafka_error_t) -> Option<Code> {
    // SAFETY: promised by the caller. This call takes null for no error.
    Some(Code::from(unsafe { c::rd_kafka_error_code(error) })).filter(|code| *code != Code::NoError)
}

pub(super) fn c_string(text: &str) -> KafkaResult<CString> {
    Ok(CString::new(text)?)
}
