//! The TLS settings of a client, certificates from files, and what a failed handshake means.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;

use crate::Error;

/// A client's TLS settings. It starts by trusting no authority, not even those that `SSL_CERT_FILE` names.
pub struct TlsBuilder(SslConnectorBuilder);

impl TlsBuilder {
    pub fn new() -> Result<Self, Error> {
        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(failed)?;
        builder.set_cert_store(X509StoreBuilder::new().map_err(failed)?.build());
        Ok(Self(builder))
    }

    /// Trusts the authorities in a PEM file.
    pub fn trust(&mut self, path: &Path) -> Result<(), Error> {
        fs::File::open(path).map_err(|error| unusable(path, error))?;
        // Unlike `certificates`, this also reads the form `TRUSTED CERTIFICATE`.
        let loaded = self.0.load_verify_locations(Some(Path::new(utf8(path)?)), None);
        loaded.map_err(|_| unusable(path, "it holds no certificate"))
    }

    /// Trusts those in a folder that `openssl rehash` has named. It may be empty.
    pub fn trust_hashed_folder(&mut self, path: &Path) -> Result<(), Error> {
        self.0.load_verify_locations(None, Some(Path::new(utf8(path)?))).map_err(failed)
    }

    pub fn trust_certificates(&mut self, authorities: Vec<X509>) -> Result<(), Error> {
        authorities.into_iter().try_for_each(|authority| self.0.cert_store_mut().add_cert(authority)).map_err(failed)
    }

    pub fn trust_anyone(&mut self) {
        self.0.set_verify(SslVerifyMode::NONE);
    }

    /// Refuses the certificates on the revocation list in a PEM file.
    pub fn revoke(&mut self, path: &Path) -> Result<(), Error> {
        let store = self.0.cert_store_mut();
        let files = store.add_lookup(X509Lookup::file()).map_err(failed)?;
        files.load_crl_file(utf8(path)?, SslFiletype::PEM).map_err(|error| unusable(path, error))?;
        store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL).map_err(failed)
    }

    /// `chain` starts with the client's own certificate.
    pub fn identify(&mut self, chain: Vec<X509>, key: &PKey<Private>) -> Result<(), Error> {
        let mut chain = chain.into_iter();
        chain.next().map(|own| self.0.set_certificate(&own)).transpose().map_err(failed)?;
        chain.try_for_each(|issuer| self.0.add_extra_chain_cert(issuer)).map_err(failed)?;
        self.0.set_private_key(key).map_err(failed)
    }

    /// For what is particular to one protocol.
    pub fn into_openssl(self) -> SslConnectorBuilder {
        self.0
    }
}

/// The system's bundle of authorities. The OpenSSL that is built in does not know where that is.
pub fn system_bundle() -> Option<PathBuf> {
    openssl_probe::probe().cert_file
}

pub fn failed(error: ErrorStack) -> Error {
    Error::setup(format!("cannot set up TLS: {error}"), "Check the TLS settings in the config.")
}

/// The `openssl` crate panics on any other path.
fn utf8(path: &Path) -> Result<&str, Error> {
    path.to_str().filter(|text| !text.contains('\0')).ok_or_else(|| unusable(path, "its path is not UTF-8"))
}

/// The PEM files with which a client proves who it is. They may be one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientCertificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl ClientCertificate {
    /// The certificates, the client's own first, and its key.
    pub fn load(&self) -> Result<(Vec<X509>, PKey<Private>), Error> {
        let chain = certificates(&self.chain)?;
        let key = private_key(&self.key, "")?;
        if !chain.first().is_some_and(|own| own.public_key().is_ok_and(|public| public.public_eq(&key))) {
            return Err(unusable(&self.key, format!("it is not the key of {}", self.chain.display())));
        }
        Ok((chain, key))
    }
}

/// `password` is empty for a key that is not encrypted: with none at all, OpenSSL would prompt for one.
pub fn private_key(path: &Path, password: &str) -> Result<PKey<Private>, Error> {
    let pem = fs::read(path).map_err(|error| unusable(path, error))?;
    let why = if password.is_empty() { "no unencrypted private key" } else { "no private key with that password" };
    PKey::private_key_from_pem_passphrase(&pem, password.as_bytes())
        .map_err(|_| unusable(path, format!("it holds {why}")))
}

/// The certificates in a PEM file, or in a folder of them. There is at least one.
pub fn certificates(path: &Path) -> Result<Vec<X509>, Error> {
    let found = match fs::read_dir(path) {
        Ok(files) => files.flatten().filter_map(|file| in_file(&file.path()).ok()).flatten().collect(),
        Err(_) => in_file(path)?,
    };
    if found.is_empty() { Err(unusable(path, "it holds no certificate")) } else { Ok(found) }
}

/// For the HTTP client, which takes no [`TlsBuilder`].
pub fn to_pem(certificates: &[X509]) -> Result<Vec<u8>, Error> {
    let each: Result<Vec<_>, _> = certificates.iter().map(|certificate| certificate.to_pem()).collect();
    Ok(each.map_err(failed)?.concat())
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
pub enum HandshakeFailure {
    ServerUntrusted,
    ClientRejected,
    NotTls,
}

impl HandshakeFailure {
    /// Goes by OpenSSL's words, which are all that reaches us through the client libraries.
    pub fn in_error(text: &str) -> Option<Self> {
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
