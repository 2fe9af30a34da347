//! A directory's entries, at 24 bytes each beside the message.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use bytes::Bytes;

use crate::Int;
use crate::error::{Result, quoted};
use crate::msgpack::{Cursor, Encode, Field, RecordWriter, Token, Unknown, write_array_head};

/// No entry is encoded in fewer bytes.
const MIN_ENTRY_BYTES: usize = 33;

named_enum!(EntryType { File = "file", Dir = "dir", Rev = "rev" });

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DirectoryEntry<'a> {
    pub name: &'a [u8],
    pub entry_type: EntryType,
    pub target: &'a [u8],
    pub perms: Int,
}

/// A directory's entries in wire order, held as ranges of one buffer of under 4 GiB.
#[derive(Clone, Default)]
pub struct Entries {
    buffer: Bytes,
    slots: Vec<Slot>,
    /// The permissions that do not fit in a slot.
    wide_perms: Vec<Int>,
}

#[derive(Clone, Copy)]
struct Slot {
    name: Span,
    target: Span,
    /// If `has_wide_perms`, an index into those.
    perms: u32,
    has_wide_perms: bool,
    entry_type: EntryType,
}

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    len: u32,
}

impl Span {
    fn of(part: &[u8], buffer: &[u8]) -> Self {
        Self { start: (part.as_ptr().addr() - buffer.as_ptr().addr()) as u32, len: part.len() as u32 }
    }

    fn append(part: &[u8], buffer: &mut Vec<u8>) -> Self {
        let start = buffer.len() as u32;
        buffer.extend_from_slice(part);
        Self { start, len: part.len() as u32 }
    }

    #[inline]
    fn read(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.start as usize..][..self.len as usize]
    }
}

impl Entries {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = DirectoryEntry<'_>> + Clone + Send {
        self.slots.iter().map(|slot| DirectoryEntry {
            name: slot.name.read(&self.buffer),
            entry_type: slot.entry_type,
            target: slot.target.read(&self.buffer),
            perms: if slot.has_wide_perms {
                self.wide_perms[slot.perms as usize].clone()
            } else {
                i64::from(slot.perms).into()
            },
        })
    }

    #[inline]
    fn push(&mut self, name: Span, target: Span, entry: DirectoryEntry<'_>) {
        let narrow = entry.perms.to_i64().and_then(|perms| u32::try_from(perms).ok());
        let perms = narrow.unwrap_or_else(|| {
            self.wide_perms.push(entry.perms);
            self.wide_perms.len() as u32 - 1
        });
        self.slots.push(Slot { name, target, perms, has_wide_perms: narrow.is_none(), entry_type: entry.entry_type });
    }

    /// Also gives where the array ends.
    pub(super) fn decode<'a>(field: &Field<'a>) -> Result<(Self, Cursor<'a>)> {
        let (len, mut cursor) = (field.array_len()?, field.content);
        let buffer: &[u8] = cursor.message;
        let mut entries = Self { buffer: cursor.message.clone(), ..Self::default() };
        entries.slots.reserve_exact(len.min(cursor.rest.len() / MIN_ENTRY_BYTES));
        for index in 0..len {
            let entry = match take_usual_entry(&mut cursor.rest) {
                Some(entry) => entry,
                None => take_any_entry(&mut cursor).map_err(|error| error.within(format_args!("entries[{index}]")))?,
            };
            if entry.name.contains(&b'/') {
                return Err(field.broken(format_args!("the name {} has a slash", quoted(entry.name))));
            }
            entries.push(Span::of(entry.name, buffer), Span::of(entry.target, buffer), entry);
        }
        match entries.repeated_name() {
            Some(name) => Err(field.broken(format_args!("two are named {}", quoted(name)))),
            None => Ok((entries, cursor)),
        }
    }

    fn repeated_name(&self) -> Option<&[u8]> {
        let names = self.slots.iter().map(|slot| slot.name.read(&self.buffer));
        if names.clone().is_sorted_by(|a, b| a < b) {
            return None;
        }
        let mut names: Vec<_> = names.collect();
        // The stable sort is the quick one on nearly sorted names.
        names.sort();
        names.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
    }

    pub(crate) fn sort_by_name(&mut self) {
        self.slots.sort_by_key(|slot| slot.name.read(&self.buffer));
    }

    pub(super) fn in_git_order(&self) -> Cow<'_, Self> {
        let buffer: &[u8] = &self.buffer;
        if self.slots.is_sorted_by(|a, b| git_order(a, b, buffer).is_le()) {
            return Cow::Borrowed(self);
        }
        let mut sorted = self.clone();
        sorted.slots.sort_by(|a, b| git_order(a, b, buffer));
        Cow::Owned(sorted)
    }
}

/// By name, as if a subdirectory's ended in a slash.
fn git_order(a: &Slot, b: &Slot, buffer: &[u8]) -> Ordering {
    let common = a.name.len.min(b.name.len) as usize;
    let split = |slot: &Slot| {
        let (start, tail) = slot.name.read(buffer).split_at(common);
        (start, tail.iter().chain((slot.entry_type == EntryType::Dir).then_some(&b'/')))
    };
    let ((a_start, a_tail), (b_start, b_tail)) = (split(a), split(b));
    a_start.cmp(b_start).then_with(|| a_tail.cmp(b_tail))
}

/// Takes an entry laid out as the journal's writers do, and leaves any other.
#[inline]
fn take_usual_entry<'a>(bytes: &mut &'a [u8]) -> Option<DirectoryEntry<'a>> {
    let (&name_len, rest) = bytes.strip_prefix(b"\x84\xa4name\xc4")?.split_first()?;
    let (name, rest) = rest.split_at_checked(name_len.into())?;
    let (entry_type, rest) = match rest.strip_prefix(b"\xa4type")? {
        [0xa4, b'f', b'i', b'l', b'e', rest @ ..] => (EntryType::File, rest),
        [0xa3, b'd', b'i', b'r', rest @ ..] => (EntryType::Dir, rest),
        _ => return None,
    };
    let (target, rest) = rest.strip_prefix(b"\xa6target\xc4\x14")?.split_at_checked(20)?;
    let [0xcd, high, low, rest @ ..] = rest.strip_prefix(b"\xa5perms")? else { return None };
    *bytes = rest;
    Some(DirectoryEntry { name, entry_type, target, perms: i64::from(u16::from_be_bytes([*high, *low])).into() })
}

fn take_any_entry<'a>(cursor: &mut Cursor<'a>) -> Result<DirectoryEntry<'a>> {
    let ([name, entry_type, target, perms], end) =
        Field::at(*cursor, "entry")?.record_with(["name", "type", "target", "perms"], Unknown::Refuse, |_| None)?;
    if matches!(perms.token, Some(Token::Nil)) {
        return Err(perms.malformed("expected an int, found nil"));
    }
    *cursor = end;
    Ok(DirectoryEntry {
        name: name.slice()?,
        entry_type: EntryType::decode(&entry_type)?,
        target: target.slice()?,
        perms: perms.int()?,
    })
}

impl<'a> FromIterator<DirectoryEntry<'a>> for Entries {
    fn from_iter<I: IntoIterator<Item = DirectoryEntry<'a>>>(source: I) -> Self {
        let (mut entries, mut buffer) = (Self::default(), Vec::new());
        for entry in source {
            entries.push(Span::append(entry.name, &mut buffer), Span::append(entry.target, &mut buffer), entry);
        }
        Self { buffer: buffer.into(), ..entries }
    }
}

impl Encode for Entries {
    fn encode(&self, out: &mut Vec<u8>) {
        write_array_head(self.len(), out);
        for entry in self.iter() {
            RecordWriter::new(out)
                .field("name", entry.name)
                .field("type", &entry.entry_type)
                .field("target", entry.target)
                .field("perms", &entry.perms);
        }
    }
}

impl PartialEq for Entries {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Entries {}

impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
