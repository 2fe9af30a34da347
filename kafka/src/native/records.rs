//! The parts of a fetched record that the crate does not show, or not safely.

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings as c;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

/// Each name and value, in order. The crate's way through the headers panics at a name that is not UTF-8.
pub fn headers<'a>(record: &'a BorrowedMessage<'_>) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    (0..).map_while(|index| {
        let (mut all, mut name, mut value, mut size) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        // SAFETY: the record owns its headers, and outlives the slices. Each pointer is used only after the call that
        // sets it has succeeded.
        unsafe {
            let found = c::rd_kafka_message_headers(record.ptr(), &mut all) == NO_ERROR
                && c::rd_kafka_header_get_all(all, index, &mut name, &mut value, &mut size) == NO_ERROR;
            found.then(|| {
                (CStr::from_ptr(name).to_bytes(), (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size)))
            })
        }
    })
}

/// Of the leader that wrote the record, or -1.
pub fn leader_epoch(record: &BorrowedMessage<'_>) -> i32 {
    // SAFETY: the record is alive.
    unsafe { c::rd_kafka_message_leader_epoch(record.ptr()) }
}
