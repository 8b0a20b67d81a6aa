"""Typed messages: an eight-byte length, then MessagePack. An empty one is a heartbeat."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from rota import sockets

LENGTH_BYTES = 8
READ_AHEAD_BYTES = 2**20
MAX_TRUSTED_BYTES = 2**40
MAX_SILENT_BEATS = 3
_CONNECT_TIMEOUT_S = 2
_HEARTBEAT = bytes(LENGTH_BYTES)

_encode = msgspec.msgpack.Encoder().encode
_decoder = cache(msgspec.msgpack.Decoder)


def frame(message: object) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(LENGTH_BYTES) + body


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self._silent_beats = 0
        self._answers_beats = True

    @classmethod
    async def connect(cls, path: str) -> "Link":
        connection = sockets.connect(path, _CONNECT_TIMEOUT_S)
        return cls(*await asyncio.open_unix_connection(sock=connection, limit=READ_AHEAD_BYTES))

    def send(self, message: object) -> None:
        self.send_frame(frame(message))

    def send_frame(self, framed: bytes) -> None:
        """Lost if the link is closed: each side puts that right when it connects again."""
        if not self.writer.is_closing():
            self.writer.write(framed)

    @property
    def unsent_bytes(self) -> int:
        return 0 if self.writer.is_closing() else self.writer.transport.get_write_buffer_size()

    async def drain(self) -> None:
        with suppress(OSError):
            await self.writer.drain()

    async def next(self, kind: Any, max_bytes: int = MAX_TRUSTED_BYTES) -> Any:
        """None if the other side goes away, or sends nonsense or too much. The link then closes."""
        with suppress(OSError, EOFError, ValueError, RecursionError):
            while (
                size := int.from_bytes(await self.reader.readexactly(LENGTH_BYTES))
            ) <= max_bytes:
                self._silent_beats = 0
                if size:
                    return _decoder(kind).decode(await self.reader.readexactly(size))
                if self._answers_beats and not self.unsent_bytes:
                    self.send_frame(_HEARTBEAT)
        self.close()
        return None

    async def receive(self, kind: Any, max_bytes: int = MAX_TRUSTED_BYTES) -> AsyncIterator[Any]:
        while (message := await self.next(kind, max_bytes)) is not None:
            yield message

    def count_beat(self) -> None:
        """Beats are counted, not timed, so that a stall on this side is not blamed on the other."""
        self._silent_beats += 1
        if self._silent_beats > MAX_SILENT_BEATS:
            self.close()

    def excuse_silence(self) -> None:
        self._silent_beats = 0

    async def keep_beating(self, interval_s: Callable[[], float]) -> None:
        """Until the link closes. One side does this, and the other answers."""
        self._answers_beats = False
        waited_s = 0.0
        while not self.writer.is_closing():
            # In short naps, because the interval may be shortened meanwhile.
            await asyncio.sleep(nap_s := min(interval_s(), 0.5))
            waited_s += nap_s
            if waited_s >= interval_s():
                waited_s = 0
                self.count_beat()
                self.send_frame(_HEARTBEAT)

    def close(self) -> None:
        """At once: the other side may be frozen, and never take what is still to be sent."""
        self.writer.transport.abort()
