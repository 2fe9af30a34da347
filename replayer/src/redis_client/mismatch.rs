//! Tells a server that disagrees with `ssl` from one that is down, by trying it the other way. Nothing secret is sent.
//!
//! A plain Redis answers a TLS handshake with silence, as a frozen one does. One that wants TLS hangs up on a command,
//! as a crashing one does.

use std::io;
use std::pin::Pin;

use replay_common::Error;
use replay_common::tls::TlsBuilder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

pub(super) async fn server_is_plain(host: &str, port: u16) -> Option<Error> {
    let reply = async {
        let mut tcp = TcpStream::connect((host, port)).await?;
        tcp.write_all(b"*1\r\n$4\r\nPING\r\n").await?;
        let mut start = [0; 5];
        tcp.read_exact(&mut start).await.and(Ok(start))
    };
    let remedy = "Remove `{section}.ssl`, or set `port` to the server's `tls-port`.";
    reply
        .await
        .is_ok_and(|start| is_plain_reply(&start))
        .then(|| Error::setup("the server answers without TLS", remedy))
}

/// Some servers that want TLS say so in a plain `-ERR`.
fn is_plain_reply(start: &[u8]) -> bool {
    matches!(start, b"+PONG" | b"-NOAU" | b"-NOPE" | b"-DENI")
}

pub(super) async fn server_wants_tls(host: &str, port: u16) -> Option<Error> {
    let shows_certificate = async {
        let mut builder = TlsBuilder::new().map_err(io::Error::other)?;
        builder.trust_anyone();
        let session = builder.into_openssl().build().configure()?.into_ssl(host)?;
        let mut stream = SslStream::new(session, TcpStream::connect((host, port)).await?)?;
        // It may go on to refuse us for want of a certificate.
        Pin::new(&mut stream).connect().await.ok();
        io::Result::Ok(stream.ssl().peer_certificate().is_some())
    };
    let remedy = "Set `{section}.ssl` to true, or `port` to the server's plain port.";
    matches!(shows_certificate.await, Ok(true)).then(|| Error::setup("the server asks for TLS", remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_about_missing_tls_is_no_plain_server() {
        let replies = ["+PONG\r\n", "-NOAUTH Authentication required", "-ERR unencrypted connection is prohibited"];
        assert_eq!(replies.map(|reply| is_plain_reply(&reply.as_bytes()[..5])), [true, true, false]);
    }
}
