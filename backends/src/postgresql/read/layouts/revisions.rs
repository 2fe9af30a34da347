//! Revisions and releases, which both have persons and dates.

use std::ops::RangeInclusive;

use bytes::Bytes;
use replay_model::{GitDate, Object, Person, Release, ReleaseTargetType, Revision, RevisionType};

use super::Kind::{self, Bool, Int2, Int8, Pairs, Text, Time};
use super::record::required;
use super::{Fields, Flaw, Layout, Source, Table, wire};

/// Those that the model allows.
const SECONDS: RangeInclusive<i64> = -62_135_510_961..=253_402_297_199;

/// Old rows have their headers in `metadata` alone.
macro_rules! old_headers {
    () => {
        "CASE WHEN metadata IS NOT NULL AND coalesce(cardinality(extra_headers), 0) = 0 \
         THEN nullif(metadata -> 'extra_headers', 'null')::text END"
    };
}

#[rustfmt::skip]
pub(super) const REVISION: Layout = Layout {
    table: Table::Revision,
    columns: &[
        ("id", Kind::Bytes),
        ("author", Int8), ("date", Time), ("date_offset_bytes", Kind::Bytes),
        ("date_offset", Int2), ("date_neg_utc_offset", Bool),
        ("committer", Int8), ("committer_date", Time), ("committer_date_offset_bytes", Kind::Bytes),
        ("committer_date_offset", Int2), ("committer_date_neg_utc_offset", Bool),
        ("type", Text), ("directory", Kind::Bytes), ("message", Kind::Bytes), ("synthetic", Bool),
        ("raw_manifest", Kind::Bytes), ("extra_headers", Pairs), (old_headers!(), Text),
    ],
    ordered: 1,
    key: &[("id", 0)],
    pointers: &[("author", Table::Person), ("committer", Table::Person)],
    sizes: &[
        "octet_length(message)", "octet_length(raw_manifest)", "octet_length(array_send(extra_headers))",
        "octet_length(date_offset_bytes)", "octet_length(committer_date_offset_bytes)",
        concat!("octet_length(", old_headers!(), ")"),
    ],
    build: revision,
};

fn revision(mut row: Fields<'_>, source: &Source<'_>) -> Result<Object, Flaw> {
    let id = row.id()?;
    let (author, date) = signature(&mut row, source, "author", "date")?;
    let (committer, committer_date) = signature(&mut row, source, "committer", "committer_date")?;
    Ok(Object::from(Revision {
        id,
        author,
        date,
        committer,
        committer_date,
        revision_type: row.label("type", RevisionType::from_name)?,
        directory: row.bytes("directory")?,
        message: row.optional_bytes(),
        synthetic: required("synthetic", row.optional_bool())?,
        raw_manifest: row.optional_bytes(),
        extra_headers: headers(&mut row).ok_or_else(|| Flaw::new("extra_headers", "they are not pairs of bytes"))?,
        parents: required("parents", source.links.iter().cloned().collect())?,
    }))
}

#[rustfmt::skip]
pub(super) const RELEASE: Layout = Layout {
    table: Table::Release,
    columns: &[
        ("id", Kind::Bytes),
        ("author", Int8), ("date", Time), ("date_offset_bytes", Kind::Bytes),
        ("date_offset", Int2), ("date_neg_utc_offset", Bool),
        ("name", Kind::Bytes), ("comment", Kind::Bytes), ("target", Kind::Bytes), ("target_type", Text),
        ("synthetic", Bool), ("raw_manifest", Kind::Bytes),
    ],
    ordered: 1,
    key: &[("id", 0)],
    pointers: &[("author", Table::Person)],
    sizes: &[
        "octet_length(name)", "octet_length(comment)", "octet_length(raw_manifest)", "octet_length(date_offset_bytes)",
    ],
    build: release,
};

fn release(mut row: Fields<'_>, source: &Source<'_>) -> Result<Object, Flaw> {
    let id = row.id()?;
    let (author, date) = signature(&mut row, source, "author", "date")?;
    Ok(Object::from(Release {
        id,
        author,
        date,
        name: row.bytes("name")?,
        message: row.optional_bytes(),
        target: row.optional_bytes(),
        target_type: row.label("target_type", ReleaseTargetType::from_name)?,
        synthetic: required("synthetic", row.optional_bool())?,
        raw_manifest: row.optional_bytes(),
        metadata: None,
    }))
}

pub(super) fn person(source: &Source<'_>, field: &str, id: i64) -> Result<Person, Flaw> {
    let mut row = source.shared.row(field, Table::Person, id)?;
    Ok(Person { fullname: row.bytes(field)?, name: row.optional_bytes(), email: row.optional_bytes() })
}

/// Takes five columns.
fn signature(
    row: &mut Fields<'_>,
    source: &Source<'_>,
    person_field: &str,
    date_field: &str,
) -> Result<(Option<Person>, Option<GitDate>), Flaw> {
    let person = row.optional_int().map(|id| person(source, person_field, id)).transpose()?;
    let (instant, offset_bytes) = (row.optional_int(), row.optional_bytes());
    let (minutes, is_negative) = (row.optional_int(), row.optional_bool());
    let Some((seconds, microseconds)) = instant.map(wire::unix_time) else { return Ok((person, None)) };
    let problem = match offset_bytes.or_else(|| Some(old_offset(minutes?, is_negative == Some(true)))) {
        _ if person.is_none() => "there is a date but no person",
        _ if !SECONDS.contains(&seconds) => "it is outside the years 1 to 9999",
        None => "it has no offset",
        Some(offset_bytes) => return Ok((person, Some(GitDate { seconds, microseconds, offset_bytes }))),
    };
    Err(Flaw::new(date_field, problem))
}

/// Old rows have only the minutes, and a flag for `-0000`.
fn old_offset(minutes: i64, is_negative: bool) -> Bytes {
    let sign = if minutes < 0 || (minutes == 0 && is_negative) { '-' } else { '+' };
    format!("{sign}{:02}{:02}", minutes.abs() / 60, minutes.abs() % 60).into()
}

/// Takes the array, and the JSON of old rows.
fn headers(row: &mut Fields<'_>) -> Option<Vec<(Bytes, Bytes)>> {
    let array = row.raw().unwrap_or_default();
    if let Some(json) = row.raw() {
        let headers: Vec<(String, String)> = serde_json::from_slice(json).ok()?;
        return headers.into_iter().map(|(key, value)| Some((key.into(), unescaped(&value)?))).collect();
    }
    let items: Vec<Bytes> = wire::elements(array).map(|item| Some(row.share(item?))).collect::<Option<_>>()?;
    let are_pairs = items.is_empty() || wire::dimensions(array).eq([items.len() / 2, 2]);
    are_pairs.then(|| items.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone())).collect())
}

/// In JSON, a header's value has `\\` for a backslash, and `\xNN` for a NUL or a byte that is not UTF-8.
fn unescaped(text: &str) -> Option<Bytes> {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let (byte, after) = match rest {
            [] => return Some(bytes.into()),
            [b'\\', b'\\', after @ ..] => (b'\\', after),
            [b'\\', b'x', high, low, after @ ..] => (hex::decode([*high, *low]).ok()?.pop()?, after),
            [b'\\', ..] => return None,
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_offsets_become_bytes() {
        for (minutes, is_negative, bytes) in [(0, false, "+0000"), (0, true, "-0000"), (-330, false, "-0530")] {
            assert_eq!(old_offset(minutes, is_negative), bytes);
        }
    }

    #[test]
    fn old_headers_are_unescaped() {
        assert_eq!(unescaped(r"a\\x41\xff\x00").as_deref(), Some(&b"a\\x41\xff\0"[..]));
        assert_eq!([r"\n", r"\xf", r"\xzz"].map(unescaped), [None, None, None]);
    }
}
