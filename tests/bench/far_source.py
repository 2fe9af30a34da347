"""Files of the archive's sizes, on a web server that is far away and never the bottleneck."""

import asyncio
import gzip
import math
import random
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from swh.model.hashutil import MultiHash
from swh.model.model import Content

from harness import HOST

ROUND_TRIP = 0.030
MEDIAN_SIZE = 3000
SPREAD = 1.5
"""Of the sizes' logarithm. It makes the mean three times the median."""
BLOCK = 1 << 20


class FarSource:
    def __init__(self, seed: int) -> None:
        self._chance = random.Random(seed)
        words = [self._chance.randbytes(self._chance.randint(1, 5)).hex().encode() for _ in range(300)]
        self._text = b" ".join(self._chance.choices(words, k=1_000_000))
        self._block = self._chance.randbytes(BLOCK)
        self._stored: dict[bytes, bytes | int] = {}
        """By name: the compressed bytes, or a large file's number of blocks."""
        self._loop = asyncio.new_event_loop()

    def add_file(self) -> Content:
        size = min(int(self._chance.lognormvariate(math.log(MEDIAN_SIZE), SPREAD)), len(self._text) // 2)
        start = self._chance.randrange(len(self._text) // 2)
        file = Content.from_data(data := b"%d " % len(self._stored) + self._text[start : start + size])
        self._stored[file.sha1.hex().encode()] = gzip.compress(data, 1)
        return file.evolve(data=None)

    def add_large_file(self, blocks: int) -> Content:
        """It cannot be compressed."""
        hashes = MultiHash(length=blocks * BLOCK)
        for _ in range(blocks):
            hashes.update(self._block)
        file = Content(length=blocks * BLOCK, **hashes.digest())
        self._stored[file.sha1.hex().encode()] = blocks
        return file

    def _large_body(self, blocks: int) -> Iterator[bytes]:
        packer = zlib.compressobj(level=0, wbits=31)
        yield from (packer.compress(self._block) for _ in range(blocks))
        yield packer.flush()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                method, path, _ = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
                await asyncio.sleep(ROUND_TRIP)
                match self._stored.get(path[1:]):
                    case bytes(body) if method == b"GET":
                        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
                    case int(blocks) if method == b"GET":
                        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
                        for piece in self._large_body(blocks):
                            writer.write(piece)
                            await writer.drain()
                        break
                    case stored:
                        status = b"404 Not Found" if stored is None else b"200 OK"
                        writer.write(b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % status)
        writer.close()

    def __enter__(self) -> Self:
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, HOST, 0, backlog=1024))
        self.url = f"http://{HOST}:{self._server.sockets[0].getsockname()[1]}/"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)
