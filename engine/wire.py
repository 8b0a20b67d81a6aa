"""Typed messages between the processes of one user: an eight-byte length, then MessagePack."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec

from rota import sockets

LENGTH_BYTES = 8
_CONNECT_TIMEOUT_S = 2
_READ_AHEAD_BYTES = 2**20

_encode = msgspec.msgpack.Encoder().encode


def frame(message: object) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(LENGTH_BYTES) + body


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def connect(cls, path: str) -> "Link":
        connection = sockets.connect(path, _CONNECT_TIMEOUT_S)
        return cls(*await asyncio.open_unix_connection(sock=connection, limit=_READ_AHEAD_BYTES))

    def send(self, message: object) -> None:
        self.send_frame(frame(message))

    def send_frame(self, framed: bytes) -> None:
        """Lost if the link is closed: each side puts that right when it connects again."""
        if not self._writer.is_closing():
            self._writer.write(framed)

    async def receive(self, kind: Any) -> AsyncIterator[Any]:
        """Until the other side goes away or talks nonsense. The link is then closed."""
        decode = msgspec.msgpack.Decoder(kind).decode
        with suppress(OSError, asyncio.IncompleteReadError, msgspec.DecodeError):
            while True:
                size = int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
                yield decode(await self._reader.readexactly(size))
        self.close()

    def close(self) -> None:
        """At once: the other side may be frozen, and never take what is still to be sent."""
        self._writer.transport.abort()
