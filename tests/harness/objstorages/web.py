"""Files under a URL, as the archive's public bucket serves them, on a server that can answer with faults."""

import gzip
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler
from typing import Any

from swh.model.model import Content

from .. import HOST, Config
from ..http_server import HttpServer
from .base import ObjStorage

FOLDER = "/content/"
PAGE = b"<html>Back soon</html>"
Fault = int | Iterable[bytes]
"""A status, or the pieces to send of the file, whose whole length is announced. 200 comes with `PAGE`."""


class Web(ObjStorage):
    port: int

    def __init__(self) -> None:
        super().__init__()
        self.stored: dict[str, bytes] = {}
        """By name, compressed."""
        self.asked: list[str] = []
        self.fault: Callable[[str], Fault | None] = lambda _: None
        """Answers for a name in place of the server, unless it returns None."""

    def config(self, port: int | None = None, **keys: Any) -> Config:
        url = f"http://{HOST}:{port or self.port}{FOLDER}"
        return {"cls": "http", "url": url, "compression": "gzip"} | keys

    def add(self, files: Iterable[Content]) -> None:
        self.stored |= {file.sha1.hex(): gzip.compress(file.data or b"", 1) for file in files}

    def _answer(self, request: BaseHTTPRequestHandler) -> None:
        name = request.path.removeprefix(FOLDER)
        self.asked.append(name)
        fault, body = self.fault(name), self.stored.get(name)
        pieces: Iterable[bytes] = [body or b""]
        status = 404 if body is None else 200
        match fault:
            case 200:
                status, body, pieces = 200, PAGE, [PAGE]
            case int():
                status, body, pieces = fault, b"", []
            case Iterable():
                pieces, request.close_connection = fault, True
        request.send_response(status)
        request.send_header("Content-Length", str(len(body or b"")))
        request.send_header("Content-Type", "text/html" if body == PAGE else "application/octet-stream")
        request.end_headers()
        for piece in pieces if request.command == "GET" else []:
            request.wfile.write(piece)

    def _create(self) -> None:
        self.port = self._cleanup.enter_context(HttpServer(self._answer)).port
