"""An HTTP server on loopback, for the tests' proxies and stand-ins."""

import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

from . import HOST


class HttpServer:
    """Calls `answer` with each request, on its connection's thread.

    With `certificate` it speaks TLS, and with `mutual` it wants that same certificate from clients.
    """

    def __init__(
        self,
        answer: Callable[[BaseHTTPRequestHandler], None],
        certificate: Path | None = None,
        mutual: bool = False,
        port: int = 0,
    ) -> None:
        self._server = ThreadingHTTPServer((HOST, port), _handler(answer))
        self._server.socket.listen(1024)
        self.port = self._server.server_port
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_name("key.pem"))
            if mutual:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(certificate)
            self._server.socket = context.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def headers_of(request: BaseHTTPRequestHandler) -> dict[str, str]:
    return {name.lower(): value for name, value in request.headers.items()}


def body_of(request: BaseHTTPRequestHandler) -> bytes:
    return request.rfile.read(int(request.headers.get("Content-Length", 0)))


def respond(
    request: BaseHTTPRequestHandler, status: int, body: bytes = b"", headers: dict[str, str] | None = None
) -> None:
    """The names of `headers` are in lower case."""
    request.send_response_only(status)
    for name, value in ({"content-length": str(len(body))} | (headers or {})).items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(b"" if request.command == "HEAD" else body)


def _handler(answer: Callable[[BaseHTTPRequestHandler], None]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(OSError):  # the client gave up, or the handshake failed
                super().handle()

        def serve(self) -> None:
            answer(self)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

        def log_message(self, *_: object) -> None:
            pass

    return Handler
