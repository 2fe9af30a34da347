//! How files are named and compressed.

use std::fmt;

use replay_common::settings::{ConfigError, FromSetting, Section, Setting};

use super::file_id::Hash;

/// It is never guessed, and adds nothing to a file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// The bytes themselves.
    None,
    /// One member.
    Gzip,
    /// RFC 1950.
    Zlib,
    /// One bzip2 stream.
    Bz2,
    /// The xz container.
    Lzma,
}

impl Compression {
    /// Each of them.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Zlib, Self::Bz2, Self::Lzma];

    /// As a config has it.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "zlib", "bz2", "lzma"][self as usize]
    }
}

impl FromSetting for Compression {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        setting.one_of(&Self::ALL.map(|compression| (compression.name(), compression)))
    }
}

/// The keys `primary_hash` and `compression`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// A file's name is this hash in hex.
    pub primary_hash: Hash,
    /// Of the stored bytes.
    pub compression: Compression,
}

impl Layout {
    /// With the class's own default for `compression`.
    pub fn read(keys: &mut Section, compression: Compression) -> Result<Self, ConfigError> {
        let primary_hash = keys.optional("primary_hash")?.unwrap_or(Hash::Sha1);
        Ok(Self { primary_hash, compression: keys.optional("compression")?.unwrap_or(compression) })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by {}, compression {}", self.primary_hash.name(), self.compression.name())
    }
}
