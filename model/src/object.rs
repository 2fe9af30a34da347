use bytes::Bytes;

use crate::error::Result;
use crate::msgpack::{Cursor, Encode, Field};
use crate::objects::*;
use crate::{DecodeError, ObjectType, Sha1};

/// An object of any type.
#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Origin(Origin),
    OriginVisit(OriginVisit),
    OriginVisitStatus(OriginVisitStatus),
    Content(Content),
    SkippedContent(SkippedContent),
    Directory(Directory),
    Revision(Box<Revision>),
    Release(Box<Release>),
    Snapshot(Snapshot),
    MetadataAuthority(MetadataAuthority),
    MetadataFetcher(MetadataFetcher),
    RawExtrinsicMetadata(Box<RawExtrinsicMetadata>),
    ExtId(ExtId),
}

macro_rules! for_each_type {
    ($($method:ident: $variant:ident),*) => {
        impl Object {
            pub fn object_type(&self) -> ObjectType {
                match self { $(Self::$variant(_) => ObjectType::$variant),* }
            }

            fn decode_record(object_type: ObjectType, record: &Field<'_>) -> Result<Self> {
                match object_type { $(ObjectType::$variant => $variant::decode(record).map(Self::from)),* }
            }

            /// Appends the canonical encoding, as the journal's writers give it.
            pub fn encode(&self, out: &mut Vec<u8>) {
                match self { $(Self::$variant(object) => object.encode(out)),* }
            }

            $(pub fn $method(&self) -> Option<&$variant> {
                match self {
                    Self::$variant(object) => Some(object),
                    _ => None,
                }
            })*
        }
        $(impl From<$variant> for Object {
            fn from(object: $variant) -> Self {
                Self::$variant(object.into())
            }
        })*
    };
}

for_each_type!(
    as_origin: Origin, as_origin_visit: OriginVisit, as_origin_visit_status: OriginVisitStatus, as_content: Content,
    as_skipped_content: SkippedContent, as_directory: Directory, as_revision: Revision, as_release: Release,
    as_snapshot: Snapshot, as_metadata_authority: MetadataAuthority, as_metadata_fetcher: MetadataFetcher,
    as_raw_extrinsic_metadata: RawExtrinsicMetadata, as_extid: ExtId
);

/// Borrows the id of a hashed type, shared or mutable as `$object` is.
macro_rules! id_of {
    ($object:expr, $($borrow:tt)+) => {
        match $object {
            Object::Origin(object) => Some($($borrow)+ object.id),
            Object::Directory(object) => Some($($borrow)+ object.id),
            Object::Revision(object) => Some($($borrow)+ object.id),
            Object::Release(object) => Some($($borrow)+ object.id),
            Object::Snapshot(object) => Some($($borrow)+ object.id),
            Object::RawExtrinsicMetadata(object) => Some($($borrow)+ object.id),
            Object::ExtId(object) => Some($($borrow)+ object.id),
            _ => None,
        }
    };
}

impl Object {
    /// Builds the object of a message, without checking its id.
    pub fn decode(object_type: ObjectType, message: &Bytes) -> Result<Self> {
        match Self::decode_record(object_type, &Field::of_message(message)?) {
            Ok(object) => object.with_id(),
            Err(error @ DecodeError::Undecodable(_)) => Err(error),
            // Reading stopped at the fault, and an undecodable part after it matters more.
            Err(error) => Cursor::check_message(message).and(Err(error)),
        }
    }

    /// Computes the id if it is empty.
    pub fn with_id(mut self) -> Result<Self> {
        if self.id().is_some_and(Bytes::is_empty)
            && let Some(computed) = self.computed_id()?
            && let Some(id) = id_of!(&mut self, &mut)
        {
            *id = Bytes::copy_from_slice(&computed);
        }
        Ok(self)
    }

    /// Appends the value of its message in a journal: the canonical encoding, but for a content's `data`.
    pub fn encode_for_journal(&self, out: &mut Vec<u8>) {
        match self {
            Self::Content(content) if content.data.is_some() => Content { data: None, ..content.clone() }.encode(out),
            _ => self.encode(out),
        }
    }

    /// The id that the object carries, for the seven hashed types.
    pub fn id(&self) -> Option<&Bytes> {
        id_of!(self, &)
    }

    /// The id that the object should carry; `None` for the types that are not hashed.
    pub fn computed_id(&self) -> Result<Option<Sha1>> {
        Ok(Some(match self {
            Self::Origin(origin) => Origin::id_of(&origin.url),
            Self::Directory(directory) => directory.computed_id(),
            Self::Revision(revision) => revision.computed_id(),
            Self::Release(release) => release.computed_id()?,
            Self::Snapshot(snapshot) => snapshot.computed_id(),
            Self::RawExtrinsicMetadata(metadata) => metadata.computed_id()?,
            Self::ExtId(extid) => extid.computed_id()?,
            _ => return Ok(None),
        }))
    }

    /// Whether it has a person, and each is only a 32-byte `fullname`. With a raw manifest, its id may still match.
    pub fn looks_anonymised(&self) -> bool {
        let persons = self.persons();
        persons.iter().any(Option::is_some) && persons.into_iter().flatten().all(Person::looks_anonymised)
    }

    /// Whether it [looks anonymised](Self::looks_anonymised), and its id does not match.
    pub fn is_anonymised(&self) -> bool {
        self.looks_anonymised()
            && matches!((self.id(), self.computed_id()), (Some(id), Ok(Some(computed))) if id[..] != computed)
    }

    /// A revision or release with its persons hashed; `None` for other types.
    pub fn anonymised(&self) -> Option<Self> {
        let hashed = |person: &Option<Person>| person.as_ref().map(Person::anonymised);
        match self {
            Self::Revision(revision) => {
                let (author, committer) = (hashed(&revision.author), hashed(&revision.committer));
                Some(Revision { author, committer, ..Revision::clone(revision) }.into())
            }
            Self::Release(release) => {
                Some(Release { author: hashed(&release.author), ..Release::clone(release) }.into())
            }
            _ => None,
        }
    }

    /// Like [`Self::anonymised`], but a person who is a hash already stays as it is.
    pub fn anonymised_once(&self) -> Option<Self> {
        let raw_manifest = match self {
            Self::Revision(revision) => &revision.raw_manifest,
            Self::Release(release) => &release.raw_manifest,
            _ => return None,
        };
        // A real name may look like a hash, but only a real one is hashed into the id.
        let is_real = |person: &Person| match raw_manifest {
            _ if !(person.looks_anonymised() && person.may_be_a_hash()) => true,
            Some(manifest) => manifest.windows(person.fullname.len()).any(|part| part == person.fullname),
            None => self.hashes_to_its_id() == Some(true),
        };
        let mut object = self.clone();
        object.persons_mut().filter(|person| is_real(person)).for_each(|person| *person = person.anonymised());
        Some(object)
    }

    /// `None` for the types that are not hashed.
    pub fn hashes_to_its_id(&self) -> Option<bool> {
        self.id().map(|id| matches!(self.computed_id(), Ok(Some(computed)) if id[..] == computed))
    }

    /// The author and the committer of a revision, or the author of a release.
    pub fn persons(&self) -> [Option<&Person>; 2] {
        match self {
            Self::Revision(revision) => [revision.author.as_ref(), revision.committer.as_ref()],
            Self::Release(release) => [release.author.as_ref(), None],
            _ => [None; 2],
        }
    }

    /// Those of [`Self::persons`] that it has.
    pub fn persons_mut(&mut self) -> impl Iterator<Item = &mut Person> {
        let persons = match self {
            Self::Revision(revision) => [revision.author.as_mut(), revision.committer.as_mut()],
            Self::Release(release) => [release.author.as_mut(), None],
            _ => [None, None],
        };
        persons.into_iter().flatten()
    }

    /// The URL of an origin, a visit or a status.
    pub fn origin_url(&self) -> Option<&crate::ByteString> {
        match self {
            Self::Origin(origin) => Some(&origin.url),
            Self::OriginVisit(visit) => Some(&visit.origin),
            Self::OriginVisitStatus(status) => Some(&status.origin),
            _ => None,
        }
    }
}
