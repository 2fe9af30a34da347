"""A reverse proxy that keeps a request's signature valid, notes each request, and can answer with faults."""

import http.client
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from .. import HOST


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]
    length: int


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def error(cls, status: int, code: str, **headers: str) -> Self:
        """As either cloud words one."""
        return cls(status, f"<Error><Code>{code}</Code></Error>".encode(), headers)


class Front:
    """With `certificate` it speaks TLS."""

    def __init__(self, target_port: int, certificate: Path | None = None) -> None:
        self.requests: list[Request] = []
        self.fault: Callable[[Request], Answer | None] = lambda _: None
        """Answers in place of the server, or returns None to pass the request on."""
        self._target_port = target_port
        self._server = ThreadingHTTPServer((HOST, 0), _handler(self._answer))
        self._server.socket.listen(1024)
        self.port = self._server.server_port
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_name("key.pem"))
            self._server.socket = context.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def _answer(self, request: Request, body: bytes) -> Answer:
        self.requests.append(request)
        if answer := self.fault(request):
            return answer
        path = urlsplit(request.target)._replace(scheme="", netloc="").geturl()
        with closing(http.client.HTTPConnection(HOST, self._target_port)) as server:
            with suppress(ConnectionError):  # the server may answer before it has taken the body
                server.request(request.method, path, body or None, request.headers)
            reply = server.getresponse()
            return Answer(reply.status, reply.read(), {name.lower(): it for name, it in reply.getheaders()})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def _handler(answer: Callable[[Request, bytes], Answer]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(OSError):  # the client gave up, or the handshake failed
                super().handle()

        def pass_on(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers.get("content-length", 0)))
            reply = answer(Request(self.command, self.path, headers, len(body)), body)
            self.send_response_only(reply.status)
            for name, value in ({"content-length": str(len(reply.body))} | reply.headers).items():
                if name not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = pass_on

        def log_message(self, *_: Any) -> None:
            pass

    return Handler
