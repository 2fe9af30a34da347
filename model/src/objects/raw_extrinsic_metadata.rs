use bytes::Bytes;
use bytestring::ByteString;
use chrono::SubsecRound;

use super::{MetadataAuthority, MetadataFetcher, Origin, stated_id};
use crate::error::Result;
use crate::manifest::{decimal, git_id};
use crate::msgpack::{Encode, Field, RecordWriter, Token, Unknown};
use crate::{DateTime, DecodeError, Int, Sha1, Swhid, SwhidKind};

const FIELDS: [&str; 15] = [
    "target",
    "discovery_date",
    "authority",
    "fetcher",
    "format",
    "metadata",
    "id",
    "origin",
    "visit",
    "snapshot",
    "release",
    "revision",
    "directory",
    "path",
    "type",
];

#[derive(Clone, Debug, PartialEq)]
pub struct RawExtrinsicMetadata {
    pub target: Swhid,
    pub discovery_date: DateTime,
    pub authority: MetadataAuthority,
    pub fetcher: MetadataFetcher,
    pub format: ByteString,
    pub metadata: Bytes,
    pub id: Bytes,
    pub origin: Option<ByteString>,
    pub visit: Option<Int>,
    pub snapshot: Option<Swhid>,
    pub release: Option<Swhid>,
    pub revision: Option<Swhid>,
    pub directory: Option<Swhid>,
    pub path: Option<Bytes>,
}

impl RawExtrinsicMetadata {
    pub(crate) fn decode(record: &Field<'_>) -> Result<Self> {
        let [
            target,
            discovery_date,
            authority,
            fetcher,
            format,
            metadata,
            id,
            origin,
            visit,
            snapshot,
            release,
            revision,
            directory,
            path,
            old_type,
        ] = record.record(FIELDS, Unknown::Refuse)?;
        let object = Self {
            target: decode_target(&target, &old_type)?,
            discovery_date: decode_discovery_date(&discovery_date)?,
            authority: MetadataAuthority::decode(&authority)?,
            fetcher: MetadataFetcher::decode(&fetcher)?,
            format: format.text()?,
            metadata: metadata.bytes()?,
            id: stated_id(&id)?,
            origin: origin.optional(Field::text)?,
            visit: visit.optional(|visit| visit.int_from(1))?,
            snapshot: decode_context(&snapshot, SwhidKind::Snapshot)?,
            release: decode_context(&release, SwhidKind::Release)?,
            revision: decode_context(&revision, SwhidKind::Revision)?,
            directory: decode_context(&directory, SwhidKind::Directory)?,
            path: path.optional(Field::bytes)?,
        };
        object.check_context().map_err(DecodeError::BrokenRule)?;
        Ok(object)
    }

    fn check_context(&self) -> std::result::Result<(), String> {
        // A context is what the target was found in. `SwhidKind` is ordered from the inside out.
        let outermost_targets = [
            ("origin", self.origin.is_some(), SwhidKind::Snapshot),
            ("visit", self.visit.is_some(), SwhidKind::Snapshot),
            ("snapshot", self.snapshot.is_some(), SwhidKind::Release),
            ("release", self.release.is_some(), SwhidKind::Revision),
            ("revision", self.revision.is_some(), SwhidKind::Directory),
            ("path", self.path.is_some(), SwhidKind::Directory),
            ("directory", self.directory.is_some(), SwhidKind::Content),
        ];
        for (name, is_set, outermost) in outermost_targets {
            if is_set && self.target.kind > outermost {
                return Err(format!("{name}: not allowed when the target's type is {}", self.target.kind.name()));
            }
        }
        match &self.origin {
            None if self.visit.is_some() => Err("visit: not allowed without an origin".into()),
            Some(url) if url.starts_with("swh:") => Err("origin: expected a URL, found a SWHID".into()),
            _ => Ok(()),
        }
    }

    pub(crate) fn computed_id(&self) -> Result<Sha1> {
        let visit = self.visit.as_ref().map(|visit| decimal("visit", visit)).transpose()?;
        let text = |swhid: Option<Swhid>| swhid.map(|swhid| swhid.to_string());
        Ok(git_id("raw_extrinsic_metadata", |manifest| {
            manifest
                .header("target", self.target.to_string())
                .header("discovery_date", self.discovery_date.timestamp().to_string())
                .header("authority", format!("{} {}", self.authority.authority_type.name(), self.authority.url))
                .header("fetcher", format!("{} {}", self.fetcher.name, self.fetcher.version))
                .header("format", &self.format)
                .optional_header("origin", self.origin.as_ref())
                .optional_header("visit", visit.as_ref())
                .optional_header("snapshot", text(self.snapshot))
                .optional_header("release", text(self.release))
                .optional_header("revision", text(self.revision))
                .optional_header("path", self.path.as_ref())
                .optional_header("directory", text(self.directory))
                .message(Some(&self.metadata));
        }))
    }
}

/// Old messages have a `type`, and name an origin by its URL.
fn decode_target(target: &Field<'_>, old_type: &Field<'_>) -> Result<Swhid> {
    if !matches!(old_type.token, Some(Token::Str("origin"))) {
        return Swhid::decode_extended(target);
    }
    let origin = Origin::from_url(target.text()?).map_err(|error| error.within("target"))?;
    Ok(Swhid { kind: SwhidKind::Origin, id: Origin::id_of(&origin.url) })
}

fn decode_discovery_date(field: &Field<'_>) -> Result<DateTime> {
    match field.required()? {
        Token::DateTime(_) | Token::NaiveDateTime(_) => Ok(field.datetime()?.trunc_subsecs(0)),
        token => Err(field.malformed(format_args!("expected a datetime, found {}", token.kind()))),
    }
}

fn decode_context(field: &Field<'_>, kind: SwhidKind) -> Result<Option<Swhid>> {
    field.optional(|field| {
        let swhid = if field.is_blank() { None } else { Some(Swhid::decode_core(field)?) };
        swhid
            .filter(|swhid| swhid.kind == kind)
            .ok_or_else(|| field.broken(format_args!("expected the SWHID of a {}", kind.name())))
    })
}

impl Encode for RawExtrinsicMetadata {
    fn encode(&self, out: &mut Vec<u8>) {
        RecordWriter::new(out)
            .field("target", &self.target)
            .field("discovery_date", &self.discovery_date)
            .field("authority", &self.authority)
            .field("fetcher", &self.fetcher)
            .field("format", &self.format)
            .field("metadata", &self.metadata)
            .field("id", &self.id)
            .unless_nil("origin", &self.origin)
            .unless_nil("visit", &self.visit)
            .unless_nil("snapshot", &self.snapshot)
            .unless_nil("release", &self.release)
            .unless_nil("revision", &self.revision)
            .unless_nil("directory", &self.directory)
            .unless_nil("path", &self.path);
    }
}
