//! What a person may call an object, and where its message lies. Pure.

use replay_model::{Object, ObjectType, Origin, Swhid, SwhidKind, Value};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Name {
    pub swhid: Swhid,
    /// If it was named by its URL.
    pub origin: Option<Origin>,
}

impl Name {
    /// A SWHID's qualifiers are dropped.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let core = text.trim().split(';').next().unwrap_or_default().to_ascii_lowercase();
        if core.starts_with("swh:") {
            let swhid = Swhid::parse(&core).ok_or("a SWHID is such as swh:1:rev: and 40 hex digits")?;
            return Ok(Self { swhid, origin: None });
        }
        if text.is_empty() || (text.len() == 40 && text.bytes().all(|digit| digit.is_ascii_hexdigit())) {
            return Err("expected an origin's URL or a SWHID, which has its type: swh:1:rev:...".into());
        }
        let origin = Origin::from_url(text.into()).map_err(|error| error.to_string())?;
        Ok(Self { swhid: Swhid { kind: SwhidKind::Origin, id: Origin::id_of(text) }, origin: Some(origin) })
    }

    pub(super) fn types(&self) -> Vec<ObjectType> {
        self.swhid.kind.object_types().to_vec()
    }

    /// Among so many, by librdkafka's default rule. `None` if the name does not give the message's key.
    pub(super) fn partition(&self, count: usize) -> Option<usize> {
        let mut key = Vec::new();
        match (&self.origin, self.swhid.kind) {
            (Some(origin), _) => key = Object::from(origin.clone()).kafka_key(),
            (None, SwhidKind::Content | SwhidKind::Origin) => return None,
            (None, _) => Value::Bin(self.swhid.id.to_vec().into()).encode(&mut key),
        }
        (crc32fast::hash(&key) as usize).checked_rem(count)
    }

    /// Whether a message of one of its types has the key of this object.
    pub(super) fn has_key(&self, key: &Value) -> bool {
        let is_ours = |(name, value): &(Value, Value)| match (name, value) {
            (Value::Str(name), Value::Bin(hash)) => name == "sha1_git" && hash[..] == self.swhid.id,
            (Value::Str(name), Value::Str(url)) => name == "url" && Origin::id_of(url) == self.swhid.id,
            _ => false,
        };
        match key {
            Value::Bin(id) => self.swhid.kind != SwhidKind::Content && id[..] == self.swhid.id,
            Value::Map(fields) => fields.iter().any(is_ours),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swhid_may_be_pasted_as_people_find_it() {
        let plain = format!("swh:1:rev:{}", "ab".repeat(20));
        for text in [format!(" {plain};origin=https://a.example/;lines=1"), plain.to_uppercase()] {
            assert_eq!(Name::parse(&text), Name::parse(&plain));
        }
        for text in ["", "swh:1:rev:ab", &plain[10..], &"u".repeat(3000)] {
            assert!(Name::parse(text).is_err(), "{text}");
        }
    }
}
