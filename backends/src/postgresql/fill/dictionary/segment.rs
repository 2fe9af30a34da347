//! A file with the keys that one window added to a dictionary. It never changes.
//!
//! After its first line comes a table with each bucket's offset, length and checksum, and then the buckets' records.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use crc32fast::Hasher;
use replay_common::sync_folder_of;

use super::record::{self, BUCKETS, Key, RECORD_BYTES};

const FIRST_LINE: &[u8] = b"replay-dictionary/1\n";
const TABLE_ROW_BYTES: usize = 20;
const HEADER_BYTES: usize = FIRST_LINE.len() + BUCKETS * TABLE_ROW_BYTES;
const BUFFER_BYTES: usize = RECORD_BYTES << 14;

/// Never 0 for an empty bucket, so that a table of zeros fails.
fn checksum(bucket: usize) -> Hasher {
    Hasher::new_with_initial(bucket as u32 + 1)
}

/// Takes every bucket in turn.
pub(super) struct SegmentWriter {
    path: PathBuf,
    file: BufWriter<File>,
    header: Vec<u8>,
    bucket: usize,
    bucket_start: u64,
    size: u64,
    checksum: Hasher,
}

impl SegmentWriter {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(path)?);
        file.write_all(&[0; HEADER_BYTES])?;
        let (path, header, size) = (path.to_owned(), FIRST_LINE.to_vec(), HEADER_BYTES as u64);
        Ok(Self { path, file, header, bucket: 0, bucket_start: size, size, checksum: checksum(0) })
    }

    pub(super) fn write(&mut self, records: &[[u8; RECORD_BYTES]]) -> io::Result<()> {
        self.checksum.update(records.as_flattened());
        self.size += size_of_val(records) as u64;
        self.file.write_all(records.as_flattened())
    }

    pub(super) fn end_bucket(&mut self) {
        self.bucket += 1;
        self.header.put_u64_le(self.bucket_start);
        self.header.put_u64_le(self.size - self.bucket_start);
        self.header.put_u32_le(std::mem::replace(&mut self.checksum, checksum(self.bucket)).finalize());
        self.bucket_start = self.size;
    }

    /// Makes it durable, and returns its size. One without a key is deleted.
    pub(super) fn finish(self) -> io::Result<Option<u64>> {
        if self.size == HEADER_BYTES as u64 {
            return std::fs::remove_file(&self.path).map(|()| None);
        }
        let file = self.file.into_inner()?;
        file.write_all_at(&self.header, 0)?;
        file.sync_all()?;
        sync_folder_of(&self.path).map(|()| Some(self.size))
    }
}

/// Calls `each` with a bucket's records. A damaged file is deleted, and reported as not found.
pub(super) fn read_bucket(
    path: &Path,
    bucket: usize,
    buffer: &mut Vec<u8>,
    each: impl FnMut(Key, i64),
) -> io::Result<()> {
    match is_read_whole(&File::open(path)?, bucket, buffer, each) {
        Ok(true) => return Ok(()),
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
        _ => std::fs::remove_file(path)?,
    }
    Err(io::Error::new(io::ErrorKind::NotFound, format!("{} was damaged", path.display())))
}

fn is_read_whole(file: &File, bucket: usize, buffer: &mut Vec<u8>, mut each: impl FnMut(Key, i64)) -> io::Result<bool> {
    let mut row = [0; TABLE_ROW_BYTES];
    file.read_exact_at(&mut row, (FIRST_LINE.len() + bucket * TABLE_ROW_BYTES) as u64)?;
    let mut row = &row[..];
    let (mut offset, mut left, expected) = (row.get_u64_le(), row.get_u64_le(), row.get_u32_le());
    if offset.checked_add(left).is_none_or(|end| i64::try_from(end).is_err()) {
        return Ok(false);
    }
    let mut checksum = checksum(bucket);
    while left > 0 {
        buffer.resize(left.min(BUFFER_BYTES as u64) as usize, 0);
        file.read_exact_at(buffer, offset)?;
        checksum.update(buffer);
        buffer.as_chunks().0.iter().map(record::decode).for_each(|(key, id)| each(key, id));
        (offset, left) = (offset + buffer.len() as u64, left - buffer.len() as u64);
    }
    Ok(checksum.finalize() == expected)
}
