//! Whether some bytes are the file that was asked for. Pure.

use std::fmt;

use replay_storage::objstorage::{FileId, Hash};
use sha1::{Digest, Sha1};
use sha2::Sha256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub id: FileId,
    pub length: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Its compression is broken.
    Corrupt(String),
    /// Its server does not give it, as it is corrupt there or blocked.
    Refused(String),
    /// It may be sound, but must be restored before its server gives it.
    Archived(String),
    /// Reading stops at the first byte too many, so a longer file has no `found`.
    Length { stated: u64, found: Option<u64> },
    /// If others are right, this is another file with the same name.
    Hashes { wrong: Vec<Hash>, are_others_right: bool },
}

impl Flaw {
    pub fn is_collision(&self) -> bool {
        matches!(self, Self::Hashes { are_others_right: true, .. })
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Corrupt(why) | Self::Refused(why) | Self::Archived(why) => f.write_str(why),
            Self::Length { stated, found: Some(found) } => write!(f, "it has {found} bytes, not {stated}"),
            Self::Length { stated, found: None } => write!(f, "it has more than {stated} bytes"),
            Self::Hashes { wrong, are_others_right } => {
                let names = Vec::from_iter(wrong.iter().map(|hash| hash.name())).join(", ");
                write!(f, "it has another {names}{}", if *are_others_right { ", as in a hash collision" } else { "" })
            }
        }
    }
}

pub(crate) struct Digests {
    id: FileId,
    stated: Option<u64>,
    pub length: u64,
    blake2s256: blake2s_simd::State,
    sha1: Sha1,
    sha1_git: Sha1,
    sha256: Sha256,
}

impl Digests {
    /// Without a length, `sha1_git` is not checked, as it starts with that.
    pub(crate) fn new(id: &FileId, stated: Option<u64>) -> Self {
        let sha1_git = Sha1::new_with_prefix(format!("blob {}\0", stated.unwrap_or(0)));
        let (blake2s256, sha1, sha256) = Default::default();
        Self { id: id.clone(), stated, length: 0, blake2s256, sha1, sha1_git, sha256 }
    }

    /// How many bytes may still come.
    pub(crate) fn left(&self) -> u64 {
        self.stated.map_or(u64::MAX, |stated| stated - self.length.min(stated))
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) -> Result<(), Flaw> {
        if let Some(stated) = self.stated.filter(|_| bytes.len() as u64 > self.left()) {
            return Err(Flaw::Length { stated, found: None });
        }
        self.length += bytes.len() as u64;
        self.blake2s256.update(bytes);
        self.sha1.update(bytes);
        self.sha1_git.update(bytes);
        self.sha256.update(bytes);
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), Flaw> {
        if let Some(stated) = self.stated.filter(|stated| *stated != self.length) {
            return Err(Flaw::Length { stated, found: Some(self.length) });
        }
        let is_right = |(hash, digest): &(Hash, &[u8])| match hash {
            Hash::Blake2s256 => self.blake2s256.finalize().as_bytes() == *digest,
            Hash::Sha1 => self.sha1.clone().finalize()[..] == **digest,
            Hash::Sha1Git => self.sha1_git.clone().finalize()[..] == **digest,
            Hash::Sha256 => self.sha256.clone().finalize()[..] == **digest,
        };
        let checked = self.id.hashes().filter(|(hash, _)| *hash != Hash::Sha1Git || self.stated.is_some());
        let (right, wrong): (Vec<_>, Vec<_>) = checked.partition(is_right);
        let wrong = Vec::from_iter(wrong.into_iter().map(|(hash, _)| hash));
        if wrong.is_empty() { Ok(()) } else { Err(Flaw::Hashes { wrong, are_others_right: !right.is_empty() }) }
    }
}
