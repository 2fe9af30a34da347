"""A reverse proxy in front of a real RPC server, which can also answer with faults."""

import base64
import http.client
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self

import msgpack

from . import HOST
from .http_server import HttpServer, body_of, headers_of, respond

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


class Gateway(HttpServer):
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
        super().__init__(self._serve, certificate, mutual)
        self.url = f"{'https' if certificate else 'http'}://{HOST}:{self.port}{prefix}"

    def _serve(self, request: BaseHTTPRequestHandler) -> None:
        reply = self._answer(request.path, headers_of(request), body_of(request), request.client_address[1])
        respond(request, reply.status, reply.body, {"content-type": reply.content_type})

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
