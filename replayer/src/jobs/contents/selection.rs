//! Which files the operator leaves out.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use replay_common::{Error, Usage};
use replay_model::Sha1;
use replay_storage::objstorage::Hash;

const SHA1_BYTES: u64 = size_of::<Sha1>() as u64;

#[derive(Default)]
pub(crate) struct Selection {
    size_limit: Option<u64>,
    excluded: Option<Sha1List>,
}

/// Raw SHA-1s in their order. It may be larger than memory, and is bisected where it lies.
struct Sha1List {
    path: PathBuf,
    file: File,
    count: u64,
}

impl Selection {
    /// A limit of 0 is none.
    pub(crate) fn new(size_limit: u64, excluded: Option<&Path>) -> Result<Self, Usage> {
        let open = |path: &Path| {
            Sha1List::open(path).map_err(|why| Usage(format!("--exclude-sha1-file {}: {why}", path.display())))
        };
        Ok(Self { size_limit: Some(size_limit).filter(|limit| *limit > 0), excluded: excluded.map(open).transpose()? })
    }

    pub(super) fn excludes(&self, replay_contents::File { id, length }: &replay_contents::File) -> Result<bool, Error> {
        match (&self.excluded, id.get(Hash::Sha1)) {
            _ if self.size_limit.is_some_and(|limit| *length > limit) => Ok(true),
            (Some(list), Some(sha1)) => list.contains(sha1).map_err(|error| {
                Error::setup(
                    format!("cannot read {}: {error}", list.path.display()),
                    "Leave that file as it is while workers run.",
                )
            }),
            _ => Ok(false),
        }
    }
}

impl Sha1List {
    /// Reads all of it: out of order, it would exclude only some of what it lists.
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() % SHA1_BYTES != 0 {
            return Err(io::Error::other("expected a file of raw SHA-1s, 20 bytes each"));
        }
        let (count, mut reader, mut last) = (metadata.len() / SHA1_BYTES, BufReader::new(&file), Sha1::default());
        for number in 1..=count {
            let mut next = Sha1::default();
            reader.read_exact(&mut next)?;
            if next < std::mem::replace(&mut last, next) {
                return Err(io::Error::other(format!("hash {number} is out of order; they must be sorted bytewise")));
            }
        }
        Ok(Self { path: path.to_owned(), file, count })
    }

    fn contains(&self, sha1: &[u8]) -> io::Result<bool> {
        let (mut range, mut found) = (0..self.count, Sha1::default());
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            self.file.read_exact_at(&mut found, middle * SHA1_BYTES)?;
            match found[..].cmp(sha1) {
                std::cmp::Ordering::Less => range.start = middle + 1,
                std::cmp::Ordering::Equal => return Ok(true),
                std::cmp::Ordering::Greater => range.end = middle,
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_any_length_is_bisected_and_a_bad_one_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let open = |bytes: &[u8]| std::fs::write(file.path(), bytes).and_then(|()| Sha1List::open(file.path()));
        for count in 0..9 {
            let list = open(&Vec::from_iter((0..count).flat_map(|number| [2 * number + 1; 20]))).unwrap();
            assert!((0..20).all(|byte| list.contains(&[byte; 20]).unwrap() == (byte % 2 == 1 && byte < 2 * count)));
        }
        assert!(open(&[0; 21]).is_err());
        assert!(open(&[[2; 20], [1; 20]].concat()).err().unwrap().to_string().starts_with("hash 2 "));
    }
}
