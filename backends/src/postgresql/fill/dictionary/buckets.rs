//! Many sequences of records in one temporary file. Each is appended to, and later read from its start.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(super) struct Buckets {
    /// It has no name, so it goes with the process.
    file: File,
    size: u64,
    block_size: usize,
    buckets: Vec<Bucket>,
}

#[derive(Clone, Default)]
struct Bucket {
    /// Offsets and lengths in the file. No record spans two.
    blocks: Vec<(u64, usize)>,
    unwritten: Vec<u8>,
}

impl Buckets {
    /// Each bucket buffers up to `block_size` bytes, and so does each reader.
    pub(super) fn new(folder: &Path, count: usize, block_size: usize) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, size: 0, block_size, buckets: vec![Bucket::default(); count] })
    }

    #[inline]
    pub(super) fn push<const N: usize>(&mut self, bucket: usize, record: [u8; N]) -> io::Result<()> {
        let unwritten = &self.buckets[bucket].unwritten;
        if unwritten.len() + N > unwritten.capacity() {
            self.write(bucket)?;
            self.buckets[bucket].unwritten.reserve_exact(self.block_size);
        }
        self.buckets[bucket].unwritten.extend_from_slice(&record);
        Ok(())
    }

    fn write(&mut self, bucket: usize) -> io::Result<()> {
        let Bucket { blocks, unwritten } = &mut self.buckets[bucket];
        if !unwritten.is_empty() {
            self.file.write_all_at(unwritten, self.size)?;
            blocks.push((self.size, unwritten.len()));
            self.size += unwritten.len() as u64;
            unwritten.clear();
        }
        Ok(())
    }

    /// Makes all its records readable, and frees its buffer.
    pub(super) fn close(&mut self, bucket: usize) -> io::Result<()> {
        self.write(bucket)?;
        self.buckets[bucket].unwritten = Vec::new();
        Ok(())
    }

    pub(super) fn close_all(&mut self) -> io::Result<()> {
        (0..self.buckets.len()).try_for_each(|bucket| self.close(bucket))
    }

    pub(super) fn reader(&self, bucket: usize) -> Reader<'_> {
        Reader { file: &self.file, blocks: self.buckets[bucket].blocks.iter(), block: Vec::new(), at: 0 }
    }
}

pub(super) struct Reader<'a> {
    file: &'a File,
    blocks: std::slice::Iter<'a, (u64, usize)>,
    block: Vec<u8>,
    at: usize,
}

impl Reader<'_> {
    #[inline]
    pub(super) fn next<const N: usize>(&mut self) -> io::Result<Option<[u8; N]>> {
        if self.at == self.block.len() {
            let Some(&(offset, length)) = self.blocks.next() else { return Ok(None) };
            self.block.resize(length, 0);
            self.file.read_exact_at(&mut self.block, offset)?;
            self.at = 0;
        }
        let record = self.block[self.at..].first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        self.at += N;
        Ok(Some(*record))
    }
}
