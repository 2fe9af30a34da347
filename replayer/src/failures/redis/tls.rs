//! TLS to Redis. The crate's own cannot be given an authority or a client certificate unless it uses a second TLS stack.

use std::pin::Pin;
use std::time::Duration;

use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use replay_backends::{Error, ErrorKind};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::config::Tls;
use super::mismatch;

/// How long a handshake may take before we look whether the server speaks TLS at all.
const SLOW_HANDSHAKE: Duration = Duration::from_millis(500);
pub(super) const CLIENT_CERTIFICATE: &str =
    "Set `ssl_certfile` and `ssl_keyfile` to a client certificate that the server trusts.";

pub(super) fn rejects_client(error: &str) -> bool {
    ["certificate", "bad certificate", "unknown ca", "handshake failure"]
        .iter()
        .any(|alert| error.contains(&format!("alert {alert}")))
}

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
    let mut stream = session(tls, host).and_then(|ssl| SslStream::new(ssl, tcp)).map_err(|error| {
        Error::setup(format!("cannot set up TLS: {error}"), "Give the `ssl_` keys the paths of readable PEM files.")
    })?;
    match Pin::new(&mut stream).connect().await {
        Ok(()) => Ok(stream),
        Err(error) if error.to_string().contains("certificate verify failed") => Err(Error::setup(
            format!("the server's certificate is not trusted: {}", stream.ssl().verify_result()),
            "Set `replayer.error_reporter.ssl_ca_certs` to the authority that signed it, and check `host`.",
        )),
        Err(error) if rejects_client(&error.to_string()) => Err(Error::setup(error.to_string(), CLIENT_CERTIFICATE)),
        Err(error) => Err(Error::from_source(ErrorKind::Outage, &error)),
    }
}

fn session(tls: &Tls, host: &str) -> Result<Ssl, ErrorStack> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    // The bundled OpenSSL does not know where the system keeps its certificates.
    for path in openssl_probe::probe().cert_file.iter().chain(&tls.ca_paths) {
        let (file, folder) = if path.is_dir() { (None, Some(&**path)) } else { (Some(&**path), None) };
        builder.load_verify_locations(file, folder)?;
    }
    for authority in tls.ca_data.iter().map(|pem| X509::stack_from_pem(pem.as_bytes())) {
        authority?.into_iter().try_for_each(|certificate| builder.cert_store_mut().add_cert(certificate))?;
    }
    if let Some(certificate) = &tls.certificate {
        builder.set_certificate_chain_file(certificate)?;
        builder.set_private_key_file(tls.key.as_ref().unwrap_or(certificate), SslFiletype::PEM)?;
    }
    if !tls.verify {
        builder.set_verify(SslVerifyMode::NONE);
    }
    builder.build().configure()?.verify_hostname(tls.verify && tls.check_hostname).into_ssl(host)
}
