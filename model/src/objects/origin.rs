use bytes::Bytes;
use bytestring::ByteString;

use super::stated_id;
use crate::error::Result;
use crate::manifest::sha1;
use crate::msgpack::{Encode, Field, RecordWriter, Unknown};
use crate::{DecodeError, Sha1};

const MAX_URL_BYTES: usize = 2047;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub url: ByteString,
    pub id: Bytes,
}

impl Origin {
    /// The origin that a visit or status implies. Fails if the URL is too long for one.
    pub fn from_url(url: ByteString) -> Result<Self> {
        check_length(&url)?;
        Ok(Self { id: Bytes::copy_from_slice(&Self::id_of(&url)), url })
    }

    pub fn id_of(url: &str) -> Sha1 {
        sha1(url.as_bytes())
    }

    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [url, id] = record.record(["url", "id"], Unknown::Refuse)?;
        check_length(url.str()?)?;
        Ok(Self { url: url.text()?, id: stated_id(&id)? })
    }
}

fn check_length(url: &str) -> Result<()> {
    match url.len() {
        ..=MAX_URL_BYTES => Ok(()),
        len => Err(DecodeError::BrokenRule(format!("an origin's URL has at most {MAX_URL_BYTES} bytes, not {len}"))),
    }
}

impl Encode for Origin {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out).field("url", &self.url).field("id", &self.id);
    }
}
