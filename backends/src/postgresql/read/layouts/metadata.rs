//! Extrinsic metadata with its authorities and fetchers, and extids.

use replay_model::{
    AuthorityType, ExtId, MetadataAuthority, MetadataFetcher, Object, ObjectType, Origin, RawExtrinsicMetadata, Swhid,
    SwhidKind,
};

use super::Kind::{Bytes, Int8, Text, Time};
use super::record::quoted;
use super::{Fields, Flaw, Layout, Source, Table};

pub(super) const AUTHORITY: Layout = Layout {
    table: Table::Authority,
    columns: &[("id", Int8), ("type", Text), ("url", Text)],
    ordered: 1,
    key: &[("type", 1), ("url", 2)],
    pointers: &[],
    sizes: &[],
    build: |_, source| authority(source.record.fields_from(1)).map(Object::from),
};

fn authority(mut row: Fields<'_>) -> Result<MetadataAuthority, Flaw> {
    let authority_type = row.label("type", AuthorityType::from_name)?;
    Ok(MetadataAuthority { authority_type, url: row.text("url")?, metadata: None })
}

pub(super) const FETCHER: Layout = Layout {
    table: Table::Fetcher,
    columns: &[("id", Int8), ("name", Text), ("version", Text)],
    ordered: 1,
    key: &[("name", 1), ("version", 2)],
    pointers: &[],
    sizes: &[],
    build: |_, source| fetcher(source.record.fields_from(1)).map(Object::from),
};

fn fetcher(mut row: Fields<'_>) -> Result<MetadataFetcher, Flaw> {
    Ok(MetadataFetcher { name: row.text("name")?, version: row.text("version")?, metadata: None })
}

#[rustfmt::skip]
pub(super) const METADATA: Layout = Layout {
    table: Table::Metadata,
    columns: &[
        ("id", Bytes), ("target", Text), ("discovery_date", Time), ("authority_id", Int8), ("fetcher_id", Int8),
        ("format", Text), ("metadata", Bytes), ("origin", Text), ("visit", Int8),
        ("snapshot", Text), ("release", Text), ("revision", Text), ("directory", Text), ("path", Bytes),
    ],
    ordered: 1,
    key: &[("id", 0)],
    pointers: &[("authority_id", Table::Authority), ("fetcher_id", Table::Fetcher)],
    sizes: &["octet_length(metadata)", "octet_length(format)", "octet_length(origin)", "octet_length(path)"],
    build: metadata,
};

fn metadata(mut row: Fields<'_>, Source { shared, .. }: &Source<'_>) -> Result<Object, Flaw> {
    let within = |part: &str, flaw: Flaw| Flaw { field: format!("{part}.{}", flaw.field), ..flaw };
    let object = Object::from(RawExtrinsicMetadata {
        id: row.id()?,
        target: target(&row.text("target")?)?,
        discovery_date: row.date("discovery_date")?,
        authority: authority(shared.row("authority", Table::Authority, row.int("authority")?)?)
            .map_err(|flaw| within("authority", flaw))?,
        fetcher: fetcher(shared.row("fetcher", Table::Fetcher, row.int("fetcher")?)?)
            .map_err(|flaw| within("fetcher", flaw))?,
        format: row.text("format")?,
        metadata: row.bytes("metadata")?,
        origin: row.optional_text("origin")?,
        visit: row.optional_int().map(Into::into),
        snapshot: context(&mut row, "snapshot")?,
        release: context(&mut row, "release")?,
        revision: context(&mut row, "revision")?,
        directory: context(&mut row, "directory")?,
        path: row.optional_bytes(),
    });
    // The model has rules on which contexts go with which target, and drops a date's fraction of a second.
    let mut message = Vec::new();
    object.encode(&mut message);
    Object::decode(ObjectType::RawExtrinsicMetadata, &message.into()).map_err(|error| {
        let text = error.to_string();
        let (field, problem) = text.split_once(": ").unwrap_or(("object", &text));
        Flaw::new(field, problem)
    })
}

/// Old rows name an origin by its URL.
fn target(text: &str) -> Result<Swhid, Flaw> {
    match text.starts_with("swh:") {
        true => swhid("target", text),
        false => Ok(Swhid { kind: SwhidKind::Origin, id: Origin::id_of(text) }),
    }
}

fn context(row: &mut Fields<'_>, field: &str) -> Result<Option<Swhid>, Flaw> {
    row.optional_text(field)?.map(|text| swhid(field, &text)).transpose()
}

fn swhid(field: &str, text: &str) -> Result<Swhid, Flaw> {
    Swhid::parse(text).ok_or_else(|| Flaw::new(field, format_args!("{} is no SWHID", quoted(text.as_bytes()))))
}

/// Its texts are ordered as bytes, so that a position means the same under any collation.
#[rustfmt::skip]
pub(super) const EXTID: Layout = Layout {
    table: Table::ExtId,
    columns: &[
        ("target", Bytes), ("convert_to(target_type::text, 'UTF8')", Text), ("convert_to(extid_type, 'UTF8')", Text),
        ("extid", Bytes), ("extid_version", Int8),
    ],
    ordered: 5,
    key: &[("extid_type", 2), ("extid", 3), ("extid_version", 4), ("target_type", 1), ("target", 0)],
    pointers: &[],
    sizes: &[],
    build: extid,
};

fn extid(mut row: Fields<'_>, _: &Source<'_>) -> Result<Object, Flaw> {
    use SwhidKind::{Content, Directory, Release, Revision, Snapshot};
    let core_kind =
        |name: &str| [Content, Directory, Revision, Release, Snapshot].into_iter().find(|it| it.name() == name);
    let (id, kind) = (row.bytes("target")?, row.label("target", core_kind)?);
    let extid = ExtId {
        target: Swhid::new(kind, &id)
            .ok_or_else(|| Flaw::new("target", format_args!("it has {} bytes, not 20", id.len())))?,
        extid_type: row.text("extid_type")?,
        extid: row.bytes("extid")?,
        extid_version: row.int("extid_version")?.into(),
        payload_type: None,
        payload: None,
        id: bytes::Bytes::new(),
    };
    if !extid.extid_type.is_ascii() {
        return Err(Flaw::new("extid_type", "it is not ASCII"));
    }
    Object::from(extid).with_id().map_err(|error| Flaw::new("id", error))
}
