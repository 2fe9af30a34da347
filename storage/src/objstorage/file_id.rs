//! The hashes that name a file.

use std::fmt;

use replay_common::settings::{ConfigError, FromSetting, Setting};
use replay_common::{Error, ErrorKind};
use replay_model::{Content, Swhid, SwhidKind};

/// An algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    /// BLAKE2s with 32 bytes.
    Blake2s256,
    /// SHA-1.
    Sha1,
    /// SHA-1 of git's header and the bytes.
    Sha1Git,
    /// SHA-256.
    Sha256,
}

impl Hash {
    /// In the order of their names.
    pub const ALL: [Self; 4] = [Self::Blake2s256, Self::Sha1, Self::Sha1Git, Self::Sha256];

    /// As messages and configs have it.
    pub fn name(self) -> &'static str {
        ["blake2s256", "sha1", "sha1_git", "sha256"][self as usize]
    }

    fn length(self) -> usize {
        if matches!(self, Self::Sha1 | Self::Sha1Git) { 20 } else { 32 }
    }
}

impl FromSetting for Hash {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.one_of(&Self::ALL.map(|hash| (hash.name(), hash)))
    }
}

/// The known hashes of a file: at least one, and nearly always all four. As a text it is `NAME:HEX;NAME:HEX…`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId([Option<Box<[u8]>>; 4]);

impl FileId {
    /// `None` if there is no hash, or one has the wrong length.
    pub fn new<'a>(hashes: impl IntoIterator<Item = (Hash, &'a [u8])>) -> Option<Self> {
        let mut id = Self(Default::default());
        for (hash, digest) in hashes {
            id.0[hash as usize] = Some((digest.len() == hash.length()).then(|| digest.into())?);
        }
        id.0.iter().any(Option::is_some).then_some(id)
    }

    /// That of a content's file.
    pub fn of(content: &Content) -> Option<Self> {
        let Content { blake2s256, sha1, sha1_git, sha256, .. } = content;
        Self::new(Hash::ALL.into_iter().zip([blake2s256, sha1, sha1_git, sha256].map(|digest| &digest[..])))
    }

    /// One that no file has, to try an object storage with.
    pub fn nobodys() -> Self {
        Self(Hash::ALL.map(|hash| Some(vec![0; hash.length()].into())))
    }

    /// Reads its text.
    pub fn parse(text: &str) -> Option<Self> {
        let part = |part: &str| {
            let (name, digits) = part.split_once(':')?;
            Some((Hash::ALL.into_iter().find(|hash| hash.name() == name)?, hex::decode(digits).ok()?))
        };
        let parts = text.split(';').map(part).collect::<Option<Vec<_>>>()?;
        Self::new(parts.iter().map(|(hash, digest)| (*hash, &digest[..])))
    }

    /// One of its hashes, if it is known.
    pub fn get(&self, hash: Hash) -> Option<&[u8]> {
        self.0[hash as usize].as_deref()
    }

    /// Those that are known.
    pub fn hashes(&self) -> impl Iterator<Item = (Hash, &[u8])> {
        Hash::ALL.into_iter().filter_map(|hash| Some((hash, self.get(hash)?)))
    }

    /// Its name where files go by this hash. If that is not known, the file is refused.
    pub fn hex(&self, hash: Hash) -> Result<String, Error> {
        let unknown = || Error::new(ErrorKind::Refused, format!("its {} is not known", hash.name()));
        self.get(hash).map(hex::encode).ok_or_else(unknown)
    }

    /// That of its content.
    pub fn swhid(&self) -> Option<Swhid> {
        Swhid::new(SwhidKind::Content, self.get(Hash::Sha1Git)?)
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.hashes().map(|(hash, digest)| format!("{}:{}", hash.name(), hex::encode(digest)));
        f.write_str(&Vec::from_iter(parts).join(";"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_text_has_the_known_hashes_in_order() {
        let id = FileId::new([(Hash::Sha256, &[2; 32][..]), (Hash::Sha1, &[1; 20])]).unwrap();
        assert_eq!(id.to_string(), format!("sha1:{};sha256:{}", "01".repeat(20), "02".repeat(32)));
        assert_eq!(FileId::parse(&id.to_string()), Some(id));
        for text in ["", "sha1:", "sha1:01", "md5:00", "sha1:zz"] {
            assert_eq!(FileId::parse(text), None, "{text}");
        }
    }
}
