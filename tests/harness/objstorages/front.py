"""A reverse proxy that keeps a request's signature valid, notes each request, and can answer with faults."""

import http.client
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from .. import HOST
from ..http_server import HttpServer, body_of, headers_of, respond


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


class Front(HttpServer):
    def __init__(self, target_port: int, certificate: Path | None = None) -> None:
        self.requests: list[Request] = []
        self.fault: Callable[[Request], Answer | None] = lambda _: None
        """Answers in place of the server, or returns None to pass the request on."""
        self._target_port = target_port
        super().__init__(self._serve, certificate)

    def _serve(self, request: BaseHTTPRequestHandler) -> None:
        body = body_of(request)
        reply = self._answer(Request(request.command, request.path, headers_of(request), len(body)), body)
        hop_by_hop = ("transfer-encoding", "connection")
        headers = {name: value for name, value in reply.headers.items() if name not in hop_by_hop}
        respond(request, reply.status, reply.body, headers)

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
