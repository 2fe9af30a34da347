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
