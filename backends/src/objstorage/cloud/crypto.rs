//! The hashes that requests need. `object_store`'s own would bring a second crypto library.

use hmac::{Hmac, KeyInit, Mac};
use object_store::client::{CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, Signer, SigningAlgorithm};
use openssl::hash::{MessageDigest, hash};
use replay_common::Error;
use sha2::{Digest, Sha256};

/// The value of a `Content-MD5` header, by which a server refuses a body that was damaged on its way.
pub(super) fn content_md5(body: &[u8]) -> Result<String, Error> {
    let digest = hash(MessageDigest::md5(), body)
        .map_err(|error| Error::setup(format!("cannot compute an MD5: {error}"), "Allow MD5 in OpenSSL's config."))?;
    Ok(openssl::base64::encode_block(&digest))
}

#[derive(Debug)]
pub(super) struct Crypto;

/// A hash under way, and room for its result.
struct Running<H>(H, [u8; 32]);

impl CryptoProvider for Crypto {
    fn digest(&self, algorithm: DigestAlgorithm) -> object_store::Result<Box<dyn DigestContext>> {
        match algorithm {
            DigestAlgorithm::Sha256 => Ok(Box::new(Running(Sha256::new(), [0; 32]))),
            other => Err(unsupported(other)),
        }
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> object_store::Result<Box<dyn HmacContext>> {
        match algorithm {
            DigestAlgorithm::Sha256 => {
                Ok(Box::new(Running(Hmac::<Sha256>::new_from_slice(secret).map_err(unsupported)?, [0; 32])))
            }
            other => Err(unsupported(other)),
        }
    }

    fn sign(&self, algorithm: SigningAlgorithm, _: &[u8]) -> object_store::Result<Box<dyn Signer>> {
        Err(unsupported(algorithm))
    }
}

impl DigestContext for Running<Sha256> {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(&mut self) -> object_store::Result<&[u8]> {
        self.1 = self.0.clone().finalize().into();
        Ok(&self.1)
    }
}

impl HmacContext for Running<Hmac<Sha256>> {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(&mut self) -> object_store::Result<&[u8]> {
        self.1 = self.0.clone().finalize().into_bytes().into();
        Ok(&self.1)
    }
}

fn unsupported(what: impl std::fmt::Debug) -> object_store::Error {
    object_store::Error::NotSupported { source: format!("{what:?}").into() }
}
