"""A statsd listener on a loopback port of its own."""

import socket
from contextlib import suppress

from . import HOST


class Statsd:
    def __init__(self) -> None:
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self._socket.bind((HOST, 0))
        self._socket.setblocking(False)
        self._packets: list[str] = []
        self.env = {"STATSD_HOST": HOST, "STATSD_PORT": str(self._socket.getsockname()[1])}

    def packets(self) -> list[str]:
        """Each line that came so far. The system drops what overflows its buffer between two calls."""
        with suppress(BlockingIOError):
            while True:
                self._packets += self._socket.recv(65536).decode().splitlines()
        return self._packets

    def close(self) -> None:
        self._socket.close()
