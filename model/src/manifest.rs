//! Hashes manifests, the texts that ids are computed from, without building them in memory.

use std::fmt::{self, Display, Write};

use bytes::Bytes;
use sha1::Digest;

use crate::error::Result;
use crate::{DecodeError, Int, Sha1};

/// Small pieces are gathered, as the hasher is much faster on large ones.
const GATHERED_BYTES: usize = 4096;

pub(crate) fn sha1(bytes: &[u8]) -> Sha1 {
    sha1::Sha1::digest(bytes).into()
}

/// The id of a git-style object whose body `write_body` gives.
///
/// The body's length is hashed before the body. So a first run measures it, and a long body takes a second run.
pub(crate) fn git_id(kind: &str, write_body: impl Fn(&mut Manifest)) -> Sha1 {
    let mut manifest = Manifest { gathered: [0; GATHERED_BYTES], gathered_len: 0, passed_len: 0, hasher: None };
    write_body(&mut manifest);
    let mut hasher = sha1::Sha1::new();
    hasher.update(kind);
    hasher.update(" ");
    hasher.update(itoa::Buffer::new().format(manifest.passed_len + manifest.gathered_len));
    hasher.update("\0");
    if manifest.passed_len > 0 {
        (manifest.gathered_len, manifest.hasher) = (0, Some(hasher.clone()));
        write_body(&mut manifest);
    }
    manifest.hasher.unwrap_or(hasher).chain_update(&manifest.gathered[..manifest.gathered_len]).finalize().into()
}

/// An int as a manifest holds it.
pub(crate) fn decimal(field: &str, value: &Int) -> Result<String> {
    value.to_decimal().ok_or_else(|| {
        DecodeError::BrokenRule(format!("{field}: an int of over {} bytes is not hashed", Int::MAX_DECIMAL_BYTES))
    })
}

pub(crate) struct Manifest {
    gathered: [u8; GATHERED_BYTES],
    gathered_len: usize,
    /// What came before the gathered bytes.
    passed_len: usize,
    /// `None` while measuring.
    hasher: Option<sha1::Sha1>,
}

impl Manifest {
    #[inline]
    pub(crate) fn raw(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        let end = self.gathered_len + bytes.len();
        match self.gathered.get_mut(self.gathered_len..end) {
            Some(room) => {
                room.copy_from_slice(bytes);
                self.gathered_len = end;
            }
            None => self.pass_on(bytes),
        }
        self
    }

    fn pass_on(&mut self, bytes: &[u8]) {
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&self.gathered[..self.gathered_len]);
            hasher.update(bytes);
        }
        self.passed_len += self.gathered_len + bytes.len();
        self.gathered_len = 0;
    }

    /// Part of a header's value, where a line that goes on starts with a space.
    pub(crate) fn indented(&mut self, value: impl AsRef<[u8]>) -> &mut Self {
        for line in value.as_ref().split_inclusive(|&byte| byte == b'\n') {
            self.raw(line);
            if line.ends_with(b"\n") {
                self.raw(" ");
            }
        }
        self
    }

    pub(crate) fn header(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.raw(key).raw(" ").indented(value).raw("\n")
    }

    pub(crate) fn optional_header(&mut self, key: &str, value: Option<impl AsRef<[u8]>>) -> &mut Self {
        match value {
            Some(value) => self.header(key, value),
            None => self,
        }
    }

    pub(crate) fn hex_header(&mut self, key: &str, id: &[u8]) -> &mut Self {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        self.raw(key).raw(" ");
        for &byte in id {
            self.raw([DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]);
        }
        self.raw("\n")
    }

    pub(crate) fn display(&mut self, value: impl Display) -> &mut Self {
        // `write_str` below never fails.
        let _ = write!(self, "{value}");
        self
    }

    pub(crate) fn message(&mut self, message: Option<&Bytes>) {
        if let Some(message) = message {
            self.raw("\n").raw(message);
        }
    }
}

impl Write for Manifest {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.raw(text);
        Ok(())
    }
}
