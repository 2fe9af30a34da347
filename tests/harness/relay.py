"""A TCP relay between a worker and a local server, to make that server distant, silent or absent."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self

from . import HOST
from .ports import free_port

CHUNK = 256 << 10
CHUNKS_IN_TRANSIT = 256


class Relay:
    """Not for Kafka, whose clients go on to the address that the broker advertises."""

    def __init__(self, target_port: int, round_trip: float = 0.0) -> None:
        self.round_trip = round_trip
        """Seconds added, half in each direction, without limiting the throughput."""
        self.port = free_port()
        self.bytes_to_server = 0
        self.first_bytes_to_server = b""
        self.target_port = target_port
        """Changing it moves only the connections that are yet to come."""
        self._flowing = asyncio.Event()
        self._connections: set[asyncio.Task[None]] = set()
        self._listener: asyncio.Server | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.resume()

    def stall(self) -> None:
        """Connections stay open and new ones are accepted, but nothing passes."""
        self._run(self._stall())

    def cut(self) -> None:
        """Drops every connection and refuses new ones."""
        self._run(self._cut())

    def resume(self) -> None:
        """Ends a stall or a cut."""
        self._run(self._resume())

    def _run(self, step: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(step, self._loop).result()

    async def _stall(self) -> None:
        self._flowing.clear()

    async def _cut(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _resume(self) -> None:
        if not self._listener:
            self._listener = await asyncio.start_server(self._accept, HOST, self.port, limit=CHUNK)
        self._flowing.set()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with suppress(OSError, ExceptionGroup):  # either side hung up
            from_server, to_server = await asyncio.open_connection(HOST, self.target_port, limit=CHUNK)
            try:
                async with asyncio.TaskGroup() as tasks:
                    for reader, writer in ((from_client, to_server), (from_server, to_client)):
                        transit: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(CHUNKS_IN_TRANSIT)
                        tasks.create_task(self._take(reader, transit, counted=reader is from_client))
                        tasks.create_task(self._deliver(transit, writer))
            finally:
                to_server.transport.abort()

    async def _take(
        self, reader: asyncio.StreamReader, transit: asyncio.Queue[tuple[float, bytes]], counted: bool
    ) -> None:
        while chunk := await reader.read(CHUNK):
            if counted and self.bytes_to_server < CHUNK:
                self.first_bytes_to_server += chunk
            self.bytes_to_server += len(chunk) if counted else 0
            await transit.put((self._loop.time() + self.round_trip / 2, chunk))
        await transit.put((0, b""))

    async def _deliver(
        self, transit: asyncio.Queue[tuple[float, bytes]], writer: asyncio.StreamWriter
    ) -> None:
        writer.transport.set_write_buffer_limits(0)  # so that an abort after the last chunk loses nothing
        while True:
            due, chunk = await transit.get()
            await asyncio.sleep(due - self._loop.time())
            await self._flowing.wait()
            if not chunk:
                writer.write_eof()
                return
            writer.write(chunk)
            await writer.drain()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
