//! Staged rows in a temporary file: each object's own row, then its parents and the rows that it shares with others.
//!
//! A frame is the table's number, the length of the fields, and the fields as `COPY` takes them. Ids are left open.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use replay_model::{Object, Person};

use crate::postgresql::columns::{self, RowSink};
use crate::postgresql::fill::keys::{TABLES, number_of};
use crate::postgresql::tables::Table;
use crate::postgresql::wire::Field;

const HEADER_BYTES: usize = 5;
const BUFFER_BYTES: usize = 256 << 10;

/// Gives `sink` the rows of an object of a staged type. A person's column holds 0 if there is a person.
pub(super) fn rows_of(object: &Object, sink: &mut impl RowSink) {
    let open_id = |person: &Option<Person>| person.as_ref().map(|_| 0);
    let persons = match object {
        Object::Content(content) => return columns::content(sink, content),
        Object::Directory(directory) => {
            columns::directory(sink, directory, &Default::default());
            return directory.entries.iter().for_each(|entry| drop(columns::entry(sink, &entry)));
        }
        Object::Revision(it) => {
            columns::revision(sink, it, [&it.author, &it.committer].map(open_id));
            [&it.author, &it.committer]
        }
        Object::Release(it) => {
            columns::release(sink, it, open_id(&it.author));
            [&it.author, &None]
        }
        _ => return,
    };
    persons.into_iter().flatten().for_each(|person| drop(columns::person(sink, person)));
}

pub(super) struct Frames {
    file: File,
    unwritten: Vec<u8>,
    pub(super) size: u64,
}

impl Frames {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, unwritten: Vec::new(), size: 0 })
    }

    /// Returns the encoded fields.
    pub(super) fn push(&mut self, table: Table, fields: &[&dyn Field]) -> io::Result<&[u8]> {
        if self.unwritten.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        let start = self.unwritten.len() + HEADER_BYTES;
        self.unwritten.extend_from_slice(&[number_of(table) as u8, 0, 0, 0, 0]);
        fields.iter().for_each(|field| field.put(&mut self.unwritten));
        let length = u32::try_from(self.unwritten.len() - start).map_err(io::Error::other)?;
        self.unwritten[start - 4..start].copy_from_slice(&length.to_le_bytes());
        Ok(&self.unwritten[start..])
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.unwritten)?;
        self.size += self.unwritten.len() as u64;
        self.unwritten.clear();
        self.unwritten.shrink_to(2 * BUFFER_BYTES);
        Ok(())
    }

    /// Calls `each` with every frame that is flushed, and now and then `report` with the share that is read.
    pub(super) fn read(
        &self,
        mut report: impl FnMut(f64) -> io::Result<()>,
        mut each: impl FnMut(Table, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut buffer, mut offset) = (Vec::new(), 0);
        while offset < self.size {
            report(offset as f64 / self.size as f64)?;
            let (kept, more) = (buffer.len(), (self.size - offset).min(BUFFER_BYTES as u64));
            buffer.resize(kept + more as usize, 0);
            self.file.read_exact_at(&mut buffer[kept..], offset)?;
            offset += more;
            let mut rest = &buffer[..];
            while let Some((&[number, length @ ..], after)) = rest.split_first_chunk::<HEADER_BYTES>()
                && let Some((fields, after)) = after.split_at_checked(u32::from_le_bytes(length) as usize)
            {
                each(*TABLES.get(usize::from(number)).ok_or(io::ErrorKind::InvalidData)?, fields)?;
                rest = after;
            }
            buffer.drain(..buffer.len() - rest.len());
        }
        if buffer.is_empty() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}
