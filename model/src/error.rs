/// Why a message is no object. The text names the field or the byte; journal data in it is escaped and cut short.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// Not one whole msgpack value of the journal's dialect.
    #[error("{0}")]
    Undecodable(String),
    /// Not the shape of its type, such as a missing or unknown field. The journal's format may have changed.
    #[error("{0}")]
    Malformed(String),
    /// The right shape, with a field of the wrong type or a value that the model forbids.
    #[error("{0}")]
    BrokenRule(String),
}

pub(crate) type Result<T> = std::result::Result<T, DecodeError>;

impl DecodeError {
    /// Says in which part of the object the fault is.
    pub(crate) fn within(mut self, part: impl std::fmt::Display) -> Self {
        let (Self::Undecodable(text) | Self::Malformed(text) | Self::BrokenRule(text)) = &mut self;
        *text = format!("{part}: {text}");
        self
    }
}

/// Journal data, made fit for a log line.
pub(crate) fn quoted(data: impl AsRef<[u8]>) -> String {
    const SHOWN_BYTES: usize = 64;
    match data.as_ref().split_at_checked(SHOWN_BYTES) {
        Some((start, [_, ..])) => format!("\"{}\"...", start.escape_ascii()),
        _ => format!("\"{}\"", data.as_ref().escape_ascii()),
    }
}
