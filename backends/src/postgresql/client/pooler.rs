//! Tells a connection that reaches one process of the server from one that a pooler may move between transactions.
//!
//! At login the client is given a process id to cancel with. The server gives the real one, and a pooler makes one up.
//! The driver keeps that id to itself, so it is read from a cancel request that is written into memory.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// `backend_pid` is what the server says in a query.
pub(super) async fn is_direct(client: &Client, backend_pid: i32) -> bool {
    let mut request = Vec::new();
    let written = client.cancel_token().cancel_query_raw(CapturingStream(&mut request), NoHandshake).await;
    // The request ends with the process id and a key of four bytes.
    written.is_ok() && request.last_chunk::<8>().is_some_and(|end| end.starts_with(&backend_pid.to_be_bytes()))
}

/// A fake socket that answers `S` to the SSL request, and keeps what is written.
struct CapturingStream<'a>(&'a mut Vec<u8>);

impl AsyncRead for CapturingStream<'_> {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, answer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        answer.put_slice(&b"S"[..answer.remaining().min(1)]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for CapturingStream<'_> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for CapturingStream<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

struct NoHandshake;

impl<'a> TlsConnect<CapturingStream<'a>> for NoHandshake {
    type Stream = CapturingStream<'a>;
    type Error = Infallible;
    type Future = Ready<Result<CapturingStream<'a>, Infallible>>;

    fn connect(self, recorder: CapturingStream<'a>) -> Self::Future {
        ready(Ok(recorder))
    }
}
