use bytes::Bytes;
use bytestring::ByteString;

use crate::error::Result;
use crate::msgpack::{Encode, Field, RecordWriter, Unknown};
use crate::{DateTime, Int};

named_enum!(VisitState { Created = "created", Ongoing = "ongoing", Full = "full", Partial = "partial", NotFound = "not_found", Failed = "failed" });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginVisit {
    pub origin: ByteString,
    pub date: DateTime,
    pub visit_type: ByteString,
    pub visit: Option<Int>,
}

impl OriginVisit {
    /// `None` for 0 too: both ask a storage to pick the next number.
    pub fn number(&self) -> Option<&Int> {
        self.visit.as_ref().filter(|number| number.to_i64() != Some(0))
    }

    /// The number, or why a visit without one cannot be replayed.
    pub fn required_number(&self) -> std::result::Result<&Int, &'static str> {
        self.number().ok_or("the visit has no number, so each replay would add it again")
    }

    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [origin, date, visit_type, visit] = record.record(["origin", "date", "type", "visit"], Unknown::Refuse)?;
        Ok(Self {
            origin: origin.text()?,
            date: date.datetime()?,
            visit_type: visit_type.text()?,
            visit: visit.optional(Field::int)?,
        })
    }
}

impl Encode for OriginVisit {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("origin", &self.origin)
            .field("date", &self.date)
            .field("type", &self.visit_type)
            .unless_nil("visit", &self.number().cloned());
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginVisitStatus {
    pub origin: ByteString,
    pub visit: Int,
    pub date: DateTime,
    pub status: VisitState,
    pub snapshot: Option<Bytes>,
    pub visit_type: Option<ByteString>,
}

impl OriginVisitStatus {
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [origin, visit, date, status, snapshot, visit_type, _dropped] =
            record.record(["origin", "visit", "date", "status", "snapshot", "type", "metadata"], Unknown::Refuse)?;
        Ok(Self {
            origin: origin.text()?,
            visit: visit.int()?,
            date: date.datetime()?,
            status: VisitState::decode(&status)?,
            snapshot: snapshot.nullable(Field::bytes)?,
            visit_type: visit_type.optional(Field::text)?,
        })
    }
}

impl Encode for OriginVisitStatus {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("origin", &self.origin)
            .field("visit", &self.visit)
            .field("date", &self.date)
            .field("status", &self.status)
            .field("snapshot", &self.snapshot)
            .field("type", &self.visit_type)
            .field("metadata", &());
    }
}
