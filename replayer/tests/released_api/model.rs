use std::borrow::Cow;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::Range;

use bytes::Bytes;
use replay_model::stream::{Item, Problem, Reader, StreamError, split_item, write_item_head};
use replay_model::*;

type Decoded<T> = Result<T, DecodeError>;
type Text = ByteString;

#[rustfmt::skip]
fn records() {
    fields!(Origin { url: Text, id: Bytes });
    fields!(OriginVisit { origin: Text, date: DateTime, visit_type: Text, visit: Option<Int> });
    fields!(OriginVisitStatus {
        origin: Text, visit: Int, date: DateTime, status: VisitState, snapshot: Option<Bytes>, visit_type: Option<Text>,
    });
    fields!(Content {
        sha1: Bytes, sha1_git: Bytes, sha256: Bytes, blake2s256: Bytes, length: Int, status: ContentStatus,
        data: Option<Bytes>, ctime: Option<DateTime>,
    });
    fields!(SkippedContent {
        sha1: Option<Bytes>, sha1_git: Option<Bytes>, sha256: Option<Bytes>, blake2s256: Option<Bytes>, length: Int,
        reason: Text, origin: Option<Text>, ctime: Option<DateTime>,
    });
    fields!(Directory { entries: Entries, id: Bytes, raw_manifest: Option<Bytes> });
    fields!(DirectoryEntry { name: &'static [u8], entry_type: EntryType, target: &'static [u8], perms: Int });
    fields!(Person { fullname: Bytes, name: Option<Bytes>, email: Option<Bytes> });
    fields!(GitDate { seconds: i64, microseconds: u32, offset_bytes: Bytes });
    fields!(Revision {
        message: Option<Bytes>, author: Option<Person>, committer: Option<Person>, date: Option<GitDate>,
        committer_date: Option<GitDate>, revision_type: RevisionType, directory: Bytes, synthetic: bool,
        parents: Vec<Bytes>, id: Bytes, extra_headers: Vec<(Bytes, Bytes)>, raw_manifest: Option<Bytes>,
    });
    fields!(Release {
        name: Bytes, message: Option<Bytes>, target: Option<Bytes>, target_type: ReleaseTargetType, synthetic: bool,
        author: Option<Person>, date: Option<GitDate>, id: Bytes, metadata: Option<Metadata>, raw_manifest: Option<Bytes>,
    });
    fields!(Snapshot { branches: Vec<(Bytes, Option<Branch>)>, id: Bytes });
    fields!(Branch { target: Bytes, target_type: BranchTargetType });
    fields!(MetadataAuthority { authority_type: AuthorityType, url: Text, metadata: Option<Metadata> });
    fields!(MetadataFetcher { name: Text, version: Text, metadata: Option<Vec<(Text, Value)>> });
    fields!(RawExtrinsicMetadata {
        target: Swhid, discovery_date: chrono::DateTime<chrono::Utc>, authority: MetadataAuthority,
        fetcher: MetadataFetcher, format: Text, metadata: Bytes, id: Bytes, origin: Option<Text>, visit: Option<Int>,
        snapshot: Option<Swhid>, release: Option<Swhid>, revision: Option<Swhid>, directory: Option<Swhid>,
        path: Option<Bytes>,
    });
    fields!(ExtId {
        extid_type: Text, extid: Bytes, target: Swhid, extid_version: Int, payload_type: Option<Text>,
        payload: Option<Bytes>, id: Bytes,
    });
    fields!(Swhid { kind: SwhidKind, id: [u8; 20] });
    fields!(Reference { source: Swhid, target: Swhid });
    fields!(Item { type_name: Range<usize>, value: Range<usize> });
    fields!(StreamError { offset: u64, problem: Problem });
}

#[rustfmt::skip]
fn enums() {
    variants!(Object {
        Origin(Origin), OriginVisit(OriginVisit), OriginVisitStatus(OriginVisitStatus), Content(Content),
        SkippedContent(SkippedContent), Directory(Directory), Revision(Box<Revision>), Release(Box<Release>),
        Snapshot(Snapshot), MetadataAuthority(MetadataAuthority), MetadataFetcher(MetadataFetcher),
        RawExtrinsicMetadata(Box<RawExtrinsicMetadata>), ExtId(ExtId),
    });
    variants!(ObjectType {
        Origin, OriginVisit, OriginVisitStatus, Content, SkippedContent, Directory, Revision, Release, Snapshot,
        MetadataAuthority, MetadataFetcher, RawExtrinsicMetadata, ExtId,
    });
    variants!(Value {
        Nil, Bool(bool), Int(Int), Float(f64), Str(Text), Bin(Bytes), DateTime(DateTime), Array(Vec<Value>),
        Map(Vec<(Value, Value)>),
    });
    variants!(SwhidKind { Content, Directory, Revision, Release, Snapshot, Origin, RawExtrinsicMetadata });
    variants!(AuthorityType { DepositClient, Forge, Registry });
    variants!(BranchTargetType { Content, Directory, Revision, Release, Snapshot, Alias });
    variants!(ContentStatus { Visible, Hidden });
    variants!(EntryType { File, Dir, Rev });
    variants!(ReleaseTargetType { Content, Directory, Revision, Release, Snapshot });
    variants!(RevisionType { Git, Tar, Dsc, Svn, Hg, Cvs, Bzr });
    variants!(VisitState { Created, Ongoing, Full, Partial, NotFound, Failed });
    variants!(DecodeError { Undecodable(String), Malformed(String), BrokenRule(String) });
    variants!(Problem { NoItem(DecodeError), CutOff, TooLarge(usize), Input(std::io::Error) });
}

#[rustfmt::skip]
fn traits() {
    implement!([Copy + Debug + Ord + Hash]
        ObjectType, SwhidKind, Swhid, Reference, AuthorityType, BranchTargetType, ContentStatus, EntryType,
        ReleaseTargetType, RevisionType, VisitState);
    implement!([Clone + Debug + Ord + Hash] Key);
    implement!([Clone + Debug + Eq + Hash] Int, Person, Branch, DirectoryEntry<'static>);
    implement!([Clone + Debug + Eq]
        Origin, OriginVisit, OriginVisitStatus, Content, SkippedContent, Directory, Entries, GitDate, Revision,
        Snapshot, ExtId, Item, DecodeError);
    implement!([Clone + Debug + PartialEq] Object, Value, Release, MetadataAuthority, MetadataFetcher, RawExtrinsicMetadata);
    implement!([Display] ObjectType, Swhid, Int);
    implement!([std::error::Error] DecodeError, Problem, StreamError);
    implement!([From<i64>] Int);
    implement!([Default + for<'a> FromIterator<DirectoryEntry<'a>>] Entries);
}

fn functions(entries: &Entries, mut reader: Reader<&[u8]>) {
    let _: fn(ObjectType, &Bytes) -> Decoded<Object> = Object::decode;
    let _: fn(Object) -> Decoded<Object> = Object::with_id;
    let _: fn(&Object) -> ObjectType = Object::object_type;
    let _: [fn(&Object, &mut Vec<u8>); 2] = [Object::encode, Object::encode_for_journal];
    let _: fn(&Object) -> Option<&Bytes> = Object::id;
    let _: fn(&Object) -> Decoded<Option<Sha1>> = Object::computed_id;
    let _: [fn(&Object) -> bool; 2] = [Object::looks_anonymised, Object::is_anonymised];
    let _: fn(&Object) -> Option<Object> = Object::anonymised;
    let _: fn(&Object) -> Option<&Text> = Object::origin_url;
    let _: fn(&Object) -> Key = Object::key;
    let _: fn(&Object) -> Vec<u8> = Object::kafka_key;
    let _: fn(&Object) -> Option<Swhid> = Object::swhid;
    let _: fn(&Object, &mut Vec<Reference>) -> Decoded<()> = Object::references;
    let _: fn(&Key) -> Key = Key::detached;

    let _: [ObjectType; 13] = ObjectType::ALL;
    let _: fn(ObjectType) -> &'static str = ObjectType::name;
    let _: fn(ObjectType) -> bool = ObjectType::has_persons;
    let _: fn(&[ObjectType]) -> &[ObjectType] = ObjectType::or_all;
    let _: fn(&str) -> Option<ObjectType> = ObjectType::from_name;
    let _: [fn(SwhidKind) -> &'static str; 2] = [SwhidKind::tag, SwhidKind::name];
    let _: fn(&str) -> Option<Swhid> = Swhid::parse;
    let _: fn(SwhidKind, &[u8]) -> Option<Swhid> = Swhid::new;
    let _: fn(AuthorityType) -> &'static str = AuthorityType::name;
    let _: fn(BranchTargetType) -> &'static str = BranchTargetType::name;
    let _: fn(ContentStatus) -> &'static str = ContentStatus::name;
    let _: fn(EntryType) -> &'static str = EntryType::name;
    let _: fn(ReleaseTargetType) -> &'static str = ReleaseTargetType::name;
    let _: fn(RevisionType) -> &'static str = RevisionType::name;
    let _: fn(VisitState) -> &'static str = VisitState::name;

    let _: [usize; 4] = [MAX_DEPTH, Value::MAX_DEPTH, Value::MAX_VALUES, Int::MAX_DECIMAL_BYTES];
    let _: fn(&Bytes, usize) -> Decoded<Value> = Value::decode;
    let _: fn(&Value, &mut Vec<u8>) = Value::encode;
    let _: fn(&Metadata, &mut Vec<u8>) = Value::encode_metadata;
    let _: fn(bool, &[u8]) -> Int = Int::from_magnitude;
    let _: fn(&Int) -> Option<i64> = Int::to_i64;
    let _: fn(&Int) -> bool = Int::is_negative;
    let _: fn(&Int) -> Cow<'_, [u8]> = Int::magnitude;

    let _: &'static str = SkippedContent::STATUS;
    let _: fn(Text) -> Decoded<Origin> = Origin::from_url;
    let _: fn(&str) -> Sha1 = Origin::id_of;
    let _: fn(&OriginVisit) -> Option<&Int> = OriginVisit::number;
    let _: fn(&GitDate) -> i16 = GitDate::offset_minutes;
    let _: (usize, bool) = (entries.len(), entries.is_empty());
    let _: &(dyn ExactSizeIterator<Item = DirectoryEntry<'_>> + Send) = &entries.iter().clone();

    let _: fn(&[u8]) -> Decoded<Option<Item>> = split_item;
    let _: fn(ObjectType, &mut Vec<u8>) = write_item_head;
    let _: fn(std::fs::File, usize, usize) -> Reader<std::fs::File> = Reader::new;
    let _: Result<bool, StreamError> = reader.read_some(|_: u64, _: &[u8], _: &[u8]| {});
}
