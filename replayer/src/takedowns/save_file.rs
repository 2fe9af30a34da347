//! The file that a removal writes first, and that undoes it.
//!
//! It is a stream file. Beside the objects it has items of the type `takedown`, which a replay passes over. Each is a list
//! that starts with what it is: first `version`, then any of `name`, `changed`, `record` and `file`, and last `end`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use replay_common::{AtomicFile, Error};
use replay_engine::journal::stream::open_input;
use replay_model::stream::{Reader, write_item_head};
use replay_model::{Object, ObjectType, Swhid, Value};
use replay_storage::objstorage::FileId;

const VERSION: i64 = 1;
const OWN_TYPE: &str = "takedown";
/// An item has less than 4 GiB.
pub(crate) const LARGEST_FILE: usize = u32::MAX as usize - 1024;
const READ_SIZE: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub(crate) enum Item {
    /// What was removed, whether or not the storage had it.
    Name(Swhid),
    Object(Object),
    /// An object that stayed, as it was before it lost a field.
    Changed(Object),
    /// A failure record's key and value.
    Record(String, Bytes),
    /// A content's file, uncompressed.
    File(FileId, Bytes),
}

fn own_item(what: &'static str, details: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let (list, mut bytes) = ([Value::Str(what.into())].into_iter().chain(details).collect(), Vec::new());
    Value::Array(vec![Value::Str(OWN_TYPE.into()), Value::Array(list)]).encode(&mut bytes);
    bytes
}

impl Item {
    fn encoded(&self) -> Vec<u8> {
        let (text, mut bytes) = (|text: &str| Value::Str(text.into()), Vec::new());
        match self {
            Self::Name(swhid) => own_item("name", [text(&swhid.to_string())]),
            Self::Record(key, value) => own_item("record", [text(key), Value::Bin(value.clone())]),
            Self::File(id, bytes) => own_item("file", [text(&id.to_string()), Value::Bin(bytes.clone())]),
            Self::Changed(object) => {
                object.encode(&mut bytes);
                own_item("changed", [text(object.object_type().name()), Value::Bin(bytes.into())])
            }
            Self::Object(object) => {
                write_item_head(object.object_type(), &mut bytes);
                object.encode(&mut bytes);
                bytes
            }
        }
    }
}

enum Decoded {
    Version(Option<i64>),
    Item(Box<Item>),
    End,
}

fn decode(type_name: &[u8], value: &[u8]) -> Option<Decoded> {
    let object = |name: &str, value| Object::decode(ObjectType::from_name(name)?, value).ok();
    let (type_name, value) = (str::from_utf8(type_name).ok()?, Bytes::copy_from_slice(value));
    if type_name != OWN_TYPE {
        return object(type_name, &value).map(|object| Decoded::Item(Item::Object(object).into()));
    }
    let Value::Array(list) = Value::decode(&value, 1).ok()? else { return None };
    let (Value::Str(what), details) = list.split_first()? else { return None };
    Some(match (&**what, details) {
        ("version", [Value::Int(version), ..]) => Decoded::Version(version.to_i64()),
        ("name", [Value::Str(swhid)]) => Decoded::Item(Item::Name(Swhid::parse(swhid)?).into()),
        ("changed", [Value::Str(name), Value::Bin(value)]) => Decoded::Item(Item::Changed(object(name, value)?).into()),
        ("record", [Value::Str(key), Value::Bin(value)]) => {
            Decoded::Item(Item::Record(key.to_string(), value.clone()).into())
        }
        ("file", [Value::Str(id), Value::Bin(bytes)]) => {
            Decoded::Item(Item::File(FileId::parse(id)?, bytes.clone()).into())
        }
        ("end", []) => Decoded::End,
        _ => return None,
    })
}

/// Whether a file could give it back.
pub(crate) fn can_hold(object: &Object) -> bool {
    let mut message = Vec::new();
    object.encode(&mut message);
    Object::decode(object.object_type(), &message.into()).is_ok()
}

/// Its calls block.
pub(crate) struct SaveReader {
    path: PathBuf,
    reader: Option<Reader<Box<dyn Read + Send>>>,
    has_begun: bool,
    has_ended: bool,
}

impl SaveReader {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let input = open_input(&Path::new(".").join(path), 0).map_err(|error| unreadable(path, &error))?;
        let reader = Some(Reader::new(input, READ_SIZE, u32::MAX as usize));
        Ok(Self { path: path.to_owned(), reader, has_begun: false, has_ended: false })
    }

    /// `None` after the last items of a whole file.
    pub(crate) fn next(&mut self) -> Result<Option<Vec<Item>>, Error> {
        let Some(reader) = &mut self.reader else {
            return if self.has_ended { Ok(None) } else { Err(unreadable(&self.path, &"it is cut off")) };
        };
        let (mut decoded, mut items) = (Vec::new(), Vec::new());
        let more = reader.read_some(|offset, type_name, value| decoded.push((offset, decode(type_name, value))));
        for (offset, decoded) in decoded {
            let problem = match (decoded, self.has_begun, self.has_ended) {
                (Some(Decoded::Version(Some(VERSION))), false, _) => {
                    self.has_begun = true;
                    continue;
                }
                (Some(Decoded::Item(item)), true, false) => {
                    items.push(*item);
                    continue;
                }
                (Some(Decoded::End), true, false) => {
                    self.has_ended = true;
                    continue;
                }
                (Some(Decoded::Version(_)), false, _) => "a later release of replay wrote it".to_owned(),
                (_, false, _) => "`replay takedowns remove` did not write it".to_owned(),
                _ => format!("byte {offset}: this item is damaged"),
            };
            return Err(unreadable(&self.path, &problem));
        }
        if !more.map_err(|error| unreadable(&self.path, &error))? {
            self.reader = None;
        }
        Ok(Some(items))
    }
}

fn unreadable(path: &Path, problem: &dyn std::fmt::Display) -> Error {
    let remedy = "Name a whole file that `replay takedowns remove --save` wrote, or for that command a new one.";
    Error::setup(format!("cannot read the saved objects in {}: {problem}", path.display()), remedy)
}

/// Rewrites the file, with all that it had. Until [`Self::commit`], the old one stays as it is. Its calls block.
pub(crate) struct SaveWriter {
    path: PathBuf,
    output: Output,
    file: AtomicFile,
    /// The hash of each item, so that a removal which is run again adds none twice.
    written: HashSet<[u8; 32]>,
    _folder_lock: File,
}

enum Output {
    Plain(BufWriter<File>),
    Compressed(zstd::Encoder<'static, File>),
}

impl SaveWriter {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let create = || -> io::Result<Self> {
            // Of two removals with one file, the later would drop what the other has saved.
            let folder = File::open(path.canonicalize().or_else(|_| std::path::absolute(path))?.with_file_name("."))?;
            folder.lock()?;
            let file = AtomicFile::create_private(path)?;
            let output = match path.extension().is_some_and(|extension| extension == "zst") {
                true => Output::Compressed(zstd::Encoder::new(file.file().try_clone()?, 0)?),
                false => Output::Plain(BufWriter::new(file.file().try_clone()?)),
            };
            Ok(Self { path: path.to_owned(), output, file, written: HashSet::new(), _folder_lock: folder })
        };
        let mut writer = create().map_err(|error| unwritable(path, &error))?;
        writer.write(&own_item("version", [Value::Int(VERSION.into())]))?;
        // An empty file, such as mktemp makes, has nothing to lose.
        if path.metadata().is_ok_and(|it| it.len() > 0 || !it.is_file()) {
            let mut earlier = SaveReader::open(path)?;
            while let Some(items) = earlier.next()? {
                items.iter().try_for_each(|item| writer.add(item))?;
            }
        }
        Ok(writer)
    }

    pub(crate) fn add(&mut self, item: &Item) -> Result<(), Error> {
        let bytes = item.encoded();
        if self.written.insert(openssl::sha::sha256(&bytes)) { self.write(&bytes) } else { Ok(()) }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let written = match &mut self.output {
            Output::Plain(file) => file.write_all(bytes),
            Output::Compressed(encoder) => encoder.write_all(bytes),
        };
        written.map_err(|error| unwritable(&self.path, &error))
    }

    /// It is durable once this returns.
    pub(crate) fn commit(mut self) -> Result<(), Error> {
        self.write(&own_item("end", []))?;
        let flushed = match self.output {
            Output::Plain(mut file) => file.flush(),
            Output::Compressed(encoder) => encoder.finish().map(drop),
        };
        flushed.and_then(|()| self.file.commit()).map_err(|error| unwritable(&self.path, &error))
    }
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::setup(
        format!("cannot save the objects to {}: {error}", path.display()),
        "Give --save a file on a disk with room.",
    )
}

#[cfg(test)]
mod tests {
    use replay_model::{Origin, SwhidKind};

    use super::*;

    fn items() -> Vec<Item> {
        let origin = |url: &str| Object::from(Origin::from_url(url.into()).unwrap());
        let name = Item::Name(Swhid { kind: SwhidKind::Origin, id: [1; 20] });
        vec![name, Item::Object(origin("a")), Item::Changed(origin("b")), Item::Record("k".into(), "v".into())]
    }

    fn save(path: &Path, items: &[Item]) {
        let mut writer = SaveWriter::open(path).unwrap();
        items.iter().for_each(|item| writer.add(item).unwrap());
        writer.commit().unwrap();
    }

    fn read(path: &Path) -> Result<Vec<Item>, Error> {
        let (mut reader, mut all) = (SaveReader::open(path)?, Vec::new());
        while let Some(items) = reader.next()? {
            all.extend(items);
        }
        Ok(all)
    }

    #[test]
    fn a_file_only_grows_and_has_each_item_once() {
        let folder = tempfile::tempdir().unwrap();
        for path in ["saved", "saved.zst"].map(|name| folder.path().join(name)) {
            save(&path, &items()[..2]);
            SaveWriter::open(&path).unwrap().add(&items()[3]).unwrap();
            save(&path, &items()[1..]);
            assert_eq!(read(&path).unwrap(), items());
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn a_file_that_is_cut_anywhere_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("saved");
        save(&path, &items());
        let whole = std::fs::read(&path).unwrap();
        for cut in 1..whole.len() {
            std::fs::write(&path, &whole[..cut]).unwrap();
            assert!(read(&path).is_err() && SaveWriter::open(&path).is_err(), "{cut}");
            assert_eq!(std::fs::read(&path).unwrap(), whole[..cut]);
        }
    }
}
