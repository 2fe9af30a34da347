//! Certificates from files, and what a failed TLS handshake means.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

use crate::Error;

/// The PEM files with which a client proves who it is. They may be one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClientCertificate {
    pub(crate) chain: PathBuf,
    pub(crate) key: PathBuf,
}

impl ClientCertificate {
    /// The certificates, the client's own first, and its key.
    pub(crate) fn load(&self) -> Result<(Vec<X509>, PKey<Private>), Error> {
        let chain = certificates(&self.chain)?;
        let pem = fs::read(&self.key).map_err(|error| unusable(&self.key, error))?;
        // With no passphrase at all, OpenSSL would prompt for one.
        let key = PKey::private_key_from_pem_passphrase(&pem, b"")
            .map_err(|_| unusable(&self.key, "it holds no unencrypted private key"))?;
        if !chain.first().is_some_and(|own| own.public_key().is_ok_and(|public| public.public_eq(&key))) {
            return Err(unusable(&self.key, format!("it is not the key of {}", self.chain.display())));
        }
        Ok((chain, key))
    }
}

/// The certificates in a PEM file, or in a folder of them. There is at least one.
pub(crate) fn certificates(path: &Path) -> Result<Vec<X509>, Error> {
    let found = match fs::read_dir(path) {
        Ok(files) => files.flatten().filter_map(|file| in_file(&file.path()).ok()).flatten().collect(),
        Err(_) => in_file(path)?,
    };
    if found.is_empty() { Err(unusable(path, "it holds no certificate")) } else { Ok(found) }
}

fn in_file(path: &Path) -> Result<Vec<X509>, Error> {
    let pem = fs::read(path).map_err(|error| unusable(path, error))?;
    X509::stack_from_pem(&pem).map_err(|error| unusable(path, error))
}

fn unusable(path: &Path, why: impl Display) -> Error {
    Error::setup(format!("cannot use {} for TLS: {why}", path.display()), "give the path of a readable PEM file")
}

/// A handshake that fails in the same way each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mismatch {
    ServerUntrusted,
    ClientRejected,
    NotTls,
}

impl Mismatch {
    /// Goes by OpenSSL's words, which are all that reaches us through the client libraries.
    pub(crate) fn in_error(text: &str) -> Option<Self> {
        [
            ("certificate verify failed", Self::ServerUntrusted),
            ("alert certificate", Self::ClientRejected),
            ("alert bad certificate", Self::ClientRejected),
            ("alert unknown ca", Self::ClientRejected),
            ("alert handshake failure", Self::ClientRejected),
            ("wrong version number", Self::NotTls),
            ("packet length too long", Self::NotTls),
        ]
        .into_iter()
        .find_map(|(words, mismatch)| text.contains(words).then_some(mismatch))
    }
}
