//! librdkafka takes its memory from the C library. glibc gives it back to the system after each round of records, and
//! faults it in again for the next, which costs up to a quarter of all CPU time.

/// Lets glibc keep about `bytes` that are free. Elsewhere it does nothing.
#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), expect(unused_variables))]
pub(super) fn keep_free_memory(bytes: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `mallopt` only sets two numbers of the allocator, under its lock.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, bytes.try_into().unwrap_or(i32::MAX));
        // Above a fetch and a batch, which would else be mapped again each time.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}
