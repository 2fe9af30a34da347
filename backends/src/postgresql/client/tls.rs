//! libpq's TLS modes, on OpenSSL.

use std::path::PathBuf;

use openssl::error::ErrorStack;
use openssl::ssl::{SslConnectorBuilder, SslVersion};
use postgres_openssl::MakeTlsConnector;
use replay_common::Error;
use replay_common::tls::{self, TlsBuilder};
use secrecy::{ExposeSecret, SecretString};
use tokio_postgres::config::SslMode;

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
        let mut builder = TlsBuilder::new()?;
        if attempt != SslMode::Disable {
            self.trust(&mut builder)?;
            self.identify(&mut builder)?;
        }
        let mut builder = builder.into_openssl();
        self.set_protocol(&mut builder).map_err(tls::failed)?;
        let (checks_name, names_server) = (self.mode == Mode::VerifyFull, self.names_server);
        let mut connector = MakeTlsConnector::new(builder.build());
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            connection.set_use_server_name_indication(names_server);
            Ok(())
        });
        Ok(connector)
    }

    fn set_protocol(&self, builder: &mut SslConnectorBuilder) -> Result<(), ErrorStack> {
        builder.set_min_proto_version(Some(self.oldest))?;
        builder.set_max_proto_version(self.newest)?;
        postgres_openssl::set_postgresql_alpn(builder)
    }

    fn trust(&self, builder: &mut TlsBuilder) -> Result<(), Error> {
        let roots = match &self.roots {
            Roots::None => {
                builder.trust_anyone();
                return Ok(());
            }
            Roots::File(file) => file.clone(),
            Roots::System => tls::system_bundle().ok_or_else(|| {
                Error::setup("the system has no bundle of certificates", "Name a file in `sslrootcert`.")
            })?,
        };
        builder.trust(&roots).map_err(unusable("sslrootcert"))?;
        self.revoked.iter().try_for_each(|revoked| builder.revoke(revoked)).map_err(unusable("sslcrl"))
    }

    fn identify(&self, builder: &mut TlsBuilder) -> Result<(), Error> {
        let Some(certificate) = &self.certificate else { return Ok(()) };
        let chain = tls::certificates(certificate).map_err(unusable("sslcert"))?;
        let file = self.key.as_ref().ok_or_else(|| {
            Error::setup("there is a client certificate but no file at `sslkey`", "Name its private key in `sslkey`.")
        })?;
        let key = tls::private_key(file, self.key_password.expose_secret());
        key.and_then(|key| builder.identify(chain, &key)).map_err(unusable("sslkey"))
    }
}

fn unusable(keyword: &str) -> impl Fn(Error) -> Error {
    move |error| {
        error
            .context(format!("cannot use the file given as `{keyword}`"))
            .with_remedy("Give a readable file in PEM format. An encrypted key also needs `sslpassword`.")
    }
}
