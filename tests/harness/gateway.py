"""A reverse proxy in front of a real RPC server, which can also answer with faults."""

import base64
import http.client
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import msgpack

from . import HOST

MSGPACK = "application/x-msgpack"


@dataclass(frozen=True)
class Call:
    route: str
    headers: dict[str, str]
    body: bytes
    connection: int
    """The client's port."""


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b"<html>a gateway's page</html>"
    content_type: str = "text/html"

    @classmethod
    def exception(cls, status: int, name: str, *args: Any) -> Self:
        """As the RPC server reports one."""
        fields = {
            "type": name,
            "module": "swh.storage.exc",
            "args": args,
            "message": str(args),
            "traceback": [],
        }
        return cls(status, msgpack.packb(fields), MSGPACK)


class Gateway:
    """With `certificate` it speaks TLS, and with `mutual` it wants that same certificate from clients."""

    def __init__(
        self,
        target_port: int,
        prefix: str = "/",
        login: str | None = None,
        certificate: Path | None = None,
        mutual: bool = False,
    ) -> None:
        self.calls: list[Call] = []
        self.fault: Callable[[Call], Reply | None] = lambda _: None
        """Answers in place of the server, or returns None to pass the call on."""
        self._target_port = target_port
        self._prefix = prefix
        self._authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        self._server = ThreadingHTTPServer((HOST, 0), _handler(self._answer))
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
        self.url = f"{'https' if certificate else 'http'}://{HOST}:{self.port}{prefix}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def _answer(self, path: str, headers: dict[str, str], body: bytes, connection: int) -> Reply:
        if self._authorization and headers.get("authorization") != self._authorization:
            return Reply(401)
        if not path.startswith(self._prefix):
            return Reply(404)
        call = Call(path.removeprefix(self._prefix), headers, body, connection)
        self.calls.append(call)
        return self.fault(call) or self._forward(call)

    def _forward(self, call: Call) -> Reply:
        with closing(http.client.HTTPConnection(HOST, self._target_port)) as server:
            server.request("POST", f"/{call.route}", call.body, call.headers)
            response = server.getresponse()
            return Reply(response.status, response.read(), response.headers["Content-Type"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def _handler(answer: Callable[[str, dict[str, str], bytes, int], Reply]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(OSError):  # the client gave up, or the handshake failed
                super().handle()

        def do_POST(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers["content-length"]))
            reply = answer(self.path, headers, body, self.client_address[1])
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.content_type)
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

        def log_message(self, *_: Any) -> None:
            pass

    return Handler
