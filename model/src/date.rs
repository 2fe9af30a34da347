use bytes::Bytes;

/// An instant in the years 1 to 9999, to the microsecond.
pub type DateTime = chrono::DateTime<chrono::Utc>;

/// The date of a revision or release.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitDate {
    pub seconds: i64,
    pub microseconds: u32,
    /// As it was written, garbage included.
    pub offset_bytes: Bytes,
}

impl GitDate {
    /// 0 when the bytes do not parse.
    pub fn offset_minutes(&self) -> i16 {
        todo!()
    }
}
