"""Typed messages over a local stream: a four-byte length, then MessagePack."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from rota import sockets
from rota.errors import RotaError

MAX_MESSAGE_BYTES = 256 * 2**20
_CONNECT_TIMEOUT_S = 2
_RECONNECT_S = 0.05
_READ_AHEAD_BYTES = 2**20

_encode = msgspec.msgpack.Encoder().encode


def frame(message: object) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(4) + body


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def connect(cls, path: str) -> "Link":
        connection = sockets.connect(path, _CONNECT_TIMEOUT_S)
        return cls(*await asyncio.open_unix_connection(sock=connection, limit=_READ_AHEAD_BYTES))

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

    def send(self, message: object) -> None:
        """Lost if the link is closed: each side puts that right when it connects again."""
        if self.is_open:
            self._writer.write(frame(message))

    async def receive(self, kind: Any) -> AsyncIterator[Any]:
        """Until the other side goes away or talks nonsense. The link is then closed."""
        decode = msgspec.msgpack.Decoder(kind).decode
        with suppress(OSError, asyncio.IncompleteReadError, msgspec.DecodeError):
            while (size := int.from_bytes(await self._reader.readexactly(4))) <= MAX_MESSAGE_BYTES:
                yield decode(await self._reader.readexactly(size))
        self.close()

    def close(self) -> None:
        self._writer.close()


async def reach_leader(local_address: str, find_leader: Callable[[], Awaitable[str]]) -> Link:
    """This directory's controller comes first, so that reaching it does not depend on the views."""
    lookup: asyncio.Future[str] | None = None
    while True:
        with suppress(OSError):
            return await Link.connect(local_address)
        await asyncio.sleep(_RECONNECT_S)
        if lookup is None:
            lookup = asyncio.ensure_future(_or_nothing(find_leader))
        elif lookup.done():
            address, lookup = lookup.result(), None
            with suppress(OSError):
                return await Link.connect(address)


async def _or_nothing(find_leader: Callable[[], Awaitable[str]]) -> str:
    try:
        return await find_leader()
    except RotaError:
        return ""
