//! Cassandra's messages, which reach us from its driver and through the RPC server.

/// Whether the text of an `Invalid` reply is about a value that we sent. Nothing else tells that from a missing table.
pub(crate) fn is_about_a_value(message: &str) -> bool {
    ["Key may not be empty", "Key length of", "Invalid byte for ascii", "Request is too big", "oversized mutation"]
        .iter()
        .any(|words| message.contains(words))
}
