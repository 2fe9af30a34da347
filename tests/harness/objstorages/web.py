"""Files under a URL, as the archive's public bucket serves them, on a server that can answer with faults."""

import gzip
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from swh.model.model import Content

from .. import HOST, Config
from .base import ObjStorage

FOLDER = "/content/"
Fault = int | Iterable[bytes]
"""A status, or the pieces to send of the file, whose whole length is announced."""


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
            case int():
                status, body, pieces = fault, b"", []
            case Iterable():
                pieces, request.close_connection = fault, True
        request.send_response(status)
        request.send_header("Content-Length", str(len(body or b"")))
        request.end_headers()
        for piece in pieces if request.command == "GET" else []:
            request.wfile.write(piece)

    def _create(self) -> None:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                with suppress(OSError):  # the client gave up
                    super().handle()

            def do_GET(self) -> None:
                answer(self)

            def do_HEAD(self) -> None:
                answer(self)

            def log_message(self, *_: Any) -> None:
                pass

        server = self._cleanup.enter_context(ThreadingHTTPServer((HOST, 0), Handler))
        server.socket.listen(1024)
        self.port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._cleanup.callback(server.shutdown)
