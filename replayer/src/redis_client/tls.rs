//! TLS to Redis. The crate's own cannot be given an authority or a client certificate unless it uses a second TLS stack.

use std::pin::Pin;
use std::time::Duration;

use openssl::ssl::Ssl;
use openssl::x509::X509;
use replay_common::tls::{ClientCertificate, HandshakeFailure, TlsBuilder, failed, system_bundle};
use replay_common::{Error, ErrorKind};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::config::Tls;
use super::mismatch;

/// How long a handshake may take before we look whether the server speaks TLS at all.
const SLOW_HANDSHAKE: Duration = Duration::from_millis(500);
pub(super) const CLIENT_CERTIFICATE: &str =
    "Set `ssl_certfile` and `ssl_keyfile` to a client certificate that the server trusts.";

/// A handshake, which also finds out if the server speaks no TLS.
pub(super) async fn connect(tls: &Tls, host: &str, port: u16, tcp: TcpStream) -> Result<SslStream<TcpStream>, Error> {
    let is_plain = async {
        tokio::time::sleep(SLOW_HANDSHAKE).await;
        mismatch::server_is_plain(host, port).await
    };
    let outcome = tokio::select! {
        outcome = handshake(tls, host, tcp) => outcome,
        Some(error) = is_plain => Err(error),
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::Outage => {
            Err(mismatch::server_is_plain(host, port).await.unwrap_or(error))
        }
        outcome => outcome,
    }
}

pub(super) async fn handshake(tls: &Tls, host: &str, tcp: TcpStream) -> Result<SslStream<TcpStream>, Error> {
    let session =
        session(tls, host).map_err(|error| error.with_remedy("Give the `ssl_` keys the paths of readable PEM files."));
    let mut stream = SslStream::new(session?, tcp).map_err(failed)?;
    let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
    Err(match HandshakeFailure::in_error(&error.to_string()) {
        Some(HandshakeFailure::ServerUntrusted) => Error::setup(
            format!("the server's certificate is not trusted: {}", stream.ssl().verify_result()),
            "Set `{section}.ssl_ca_certs` to the authority that signed it, and check `host`.",
        ),
        Some(HandshakeFailure::ClientRejected) => Error::setup(error.to_string(), CLIENT_CERTIFICATE),
        Some(HandshakeFailure::NotTls) | None => Error::from_source(ErrorKind::Outage, &error),
    })
}

fn session(tls: &Tls, host: &str) -> Result<Ssl, Error> {
    let mut builder = TlsBuilder::new()?;
    for path in system_bundle().iter().chain(&tls.ca_paths) {
        if path.is_dir() { builder.trust_hashed_folder(path)? } else { builder.trust(path)? }
    }
    if let Some(pem) = &tls.ca_data {
        builder.trust_certificates(X509::stack_from_pem(pem.as_bytes()).map_err(failed)?)?;
    }
    if let Some(chain) = tls.certificate.clone() {
        let (chain, key) = ClientCertificate { key: tls.key.clone().unwrap_or_else(|| chain.clone()), chain }.load()?;
        builder.identify(chain, &key)?;
    }
    if !tls.verify {
        builder.trust_anyone();
    }
    let mut builder = builder.into_openssl();
    // Also those that `SSL_CERT_DIR` names.
    builder.set_default_verify_paths().map_err(failed)?;
    let configuration = builder.build().configure().map_err(failed)?;
    configuration.verify_hostname(tls.verify && tls.check_hostname).into_ssl(host).map_err(failed)
}
