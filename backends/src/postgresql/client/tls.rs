//! libpq's TLS modes, on OpenSSL.

use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres_openssl::MakeTlsConnector;
use secrecy::{ExposeSecret, SecretString};
use tokio_postgres::config::SslMode;

use crate::{Error, ErrorKind};

/// `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    /// How to connect over TCP, and how to try again if that is rejected.
    pub(super) fn attempts(self) -> (SslMode, Option<SslMode>) {
        match self {
            Self::Disable => (SslMode::Disable, None),
            Self::Allow => (SslMode::Disable, Some(SslMode::Prefer)),
            Self::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Self::Require | Self::VerifyCa | Self::VerifyFull => (SslMode::Require, None),
        }
    }
}

/// The authorities that the server's certificate must come from, whatever the mode.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Roots {
    None,
    File(PathBuf),
    System,
}

pub(super) struct Tls {
    pub(super) mode: Mode,
    pub(super) roots: Roots,
    pub(super) revoked: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
    pub(super) key_password: SecretString,
    pub(super) names_server: bool,
    pub(super) oldest: SslVersion,
    pub(super) newest: Option<SslVersion>,
}

impl Tls {
    /// Reads the files afresh, so that renewed certificates need no restart.
    pub(super) fn connector(&self, attempt: SslMode) -> Result<MakeTlsConnector, Error> {
        let mut builder = self.builder().map_err(|error| Error::from_source(ErrorKind::Setup, &error))?;
        if attempt != SslMode::Disable {
            self.trust(&mut builder)?;
            self.identify(&mut builder)?;
        }
        let (checks_name, names_server) = (self.mode == Mode::VerifyFull, self.names_server);
        let mut connector = MakeTlsConnector::new(builder.build());
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            connection.set_use_server_name_indication(names_server);
            Ok(())
        });
        Ok(connector)
    }

    fn builder(&self) -> Result<SslConnectorBuilder, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(self.oldest))?;
        builder.set_max_proto_version(self.newest)?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        Ok(builder)
    }

    fn trust(&self, builder: &mut SslConnectorBuilder) -> Result<(), Error> {
        let roots = match &self.roots {
            Roots::None => {
                builder.set_verify(SslVerifyMode::NONE);
                return Ok(());
            }
            Roots::File(file) => file.clone(),
            Roots::System => openssl_probe::probe().cert_file.ok_or_else(|| {
                Error::setup("the system has no bundle of certificates", "Name a file in `sslrootcert`.")
            })?,
        };
        // A store of its own, as the default one also trusts whatever SSL_CERT_FILE names.
        let mut store = X509StoreBuilder::new().map_err(unusable("sslrootcert", &roots))?;
        let files = store.add_lookup(X509Lookup::file()).map_err(unusable("sslrootcert", &roots))?;
        files.load_cert_file(text(&roots)?, SslFiletype::PEM).map_err(unusable("sslrootcert", &roots))?;
        if let Some(revoked) = &self.revoked {
            files.load_crl_file(text(revoked)?, SslFiletype::PEM).map_err(unusable("sslcrl", revoked))?;
            let flags = X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL;
            store.set_flags(flags).map_err(unusable("sslcrl", revoked))?;
        }
        builder.set_cert_store(store.build());
        Ok(())
    }

    fn identify(&self, builder: &mut SslConnectorBuilder) -> Result<(), Error> {
        let Some(certificate) = &self.certificate else { return Ok(()) };
        builder.set_certificate_chain_file(text(certificate)?).map_err(unusable("sslcert", certificate))?;
        let file = self.key.as_ref().ok_or_else(|| {
            Error::setup("there is a client certificate but no file at `sslkey`", "Name its private key in `sslkey`.")
        })?;
        let pem = std::fs::read(file).map_err(unusable("sslkey", file))?;
        PKey::private_key_from_pem_passphrase(&pem, self.key_password.expose_secret().as_bytes())
            .and_then(|key| builder.set_private_key(&key))
            .map_err(unusable("sslkey", file))
    }
}

/// The `openssl` crate panics on a path that is not UTF-8.
fn text(path: &Path) -> Result<&str, Error> {
    path.to_str().ok_or_else(|| Error::setup(format!("the path {} is not UTF-8", path.display()), "Move the file."))
}

fn unusable<E: std::error::Error + 'static>(keyword: &str, file: &Path) -> impl Fn(E) -> Error {
    move |error| {
        Error::from_source(ErrorKind::Setup, &error)
            .context(format!("cannot use {} as `{keyword}`", file.display()))
            .with_remedy("Give a readable file in PEM format. An encrypted key also needs `sslpassword`.")
    }
}
