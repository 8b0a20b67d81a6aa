"""Takes connections within limits, so that no caller can use up what the others need."""

import asyncio
import logging
import socket
import ssl
import struct
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from rota import sockets
from rota.engine.net.wire import READ_AHEAD_BYTES, Link

GREETING_S = 10
MAX_PER_USER = 2048
MAX_STRANGERS = 1024
MAX_STRANGERS_PER_ADDRESS = 128
_ACCEPT_RETRY_S = 0.1

logger = logging.getLogger(__name__)


class Visitor(asyncio.Protocol):
    """One connection. It stays the transport's protocol, and passes all on to whoever serves it."""

    transport: asyncio.Transport

    def __init__(self, door: "Door", uid: int | None) -> None:
        self.uid = uid
        """From the kernel, on a Unix socket."""
        self.caller: Any = None
        self.token_id = ""
        """Both are for whoever finds out who it is."""
        self.closed = asyncio.get_running_loop().create_future()
        self._door = door
        self._inner = asyncio.Protocol()
        self._early: list[bytes] | None = []
        self._link: Link | None = None
        self._timer: asyncio.TimerHandle | None = None

    def allow(self, seconds: float | None) -> None:
        """It is cut off after this long, unless more is allowed by then."""
        if self._timer:
            self._timer.cancel()
        if seconds is not None and not self.closed.done():
            self._timer = asyncio.get_running_loop().call_later(seconds, self.transport.abort)

    def admit(self, name: str) -> bool:
        """Counts it as this user's. False, and it is cut off, if they have too many."""
        return self._door.admit(self, name)

    def hand_to(self, protocol: Any) -> None:
        self._inner, early, self._early = protocol, self._early, None
        if not self.closed.done():
            protocol.connection_made(self.transport)
            for data in early or ():
                protocol.data_received(data)

    def link(self) -> Link:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(READ_AHEAD_BYTES)
        self.hand_to(protocol := asyncio.StreamReaderProtocol(reader))
        if self.closed.done():
            reader.feed_eof()
        # Kept, since a writer that is collected closes its transport.
        self._link = Link(reader, asyncio.StreamWriter(self.transport, protocol, reader, loop))
        return self._link

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.allow(GREETING_S)

    def data_received(self, data: bytes) -> None:
        if self._early is None:
            self._inner.data_received(data)
        else:
            self._early.append(data)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_result(None)
        self.allow(None)
        self._inner.connection_lost(error)


Greet = Callable[[Visitor], Awaitable[None]]


class Door:
    def __init__(self) -> None:
        self._tasks: dict[Visitor, asyncio.Task[None]] = {}
        self._names: dict[Visitor, str] = {}
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._strangers: dict[str, dict[Visitor, None]] = {}
        """Those who have yet to show a token, by address, oldest first."""
        self._addresses: dict[Visitor, str] = {}

    @property
    def visitors(self) -> list[Visitor]:
        return list(self._tasks)

    async def serve(
        self, listener: socket.socket, greet: Greet, tls: ssl.SSLContext | None = None
    ) -> None:
        """Until cancelled, and then every connection of this door is closed."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        try:
            while True:
                try:
                    connection, peer = await loop.sock_accept(listener)
                except OSError as error:
                    logger.warning("cannot take a connection: %s", error)
                    await asyncio.sleep(_ACCEPT_RETRY_S)
                    continue
                visitor = Visitor(self, None if tls else _peer_uid(connection))
                if tls:
                    self._make_room_for(visitor, peer[0])
                elif not self._count(visitor, f"uid {visitor.uid}"):
                    connection.close()
                    continue
                task = self._tasks[visitor] = loop.create_task(
                    self._visit(visitor, connection, greet, tls)
                )
                task.add_done_callback(lambda _, gone=visitor: self._forget(gone))  # type: ignore[misc]
                await asyncio.sleep(0)
        finally:
            listener.close()
            for task in self._tasks.values():
                task.cancel()

    async def _visit(
        self, visitor: Visitor, connection: socket.socket, greet: Greet, tls: ssl.SSLContext | None
    ) -> None:
        loop = asyncio.get_running_loop()
        try:
            if tls:
                sockets.keep_alive(connection)
            timeout_s = GREETING_S if tls else None
            await loop.connect_accepted_socket(
                lambda: visitor, connection, ssl=tls, ssl_handshake_timeout=timeout_s
            )
        except OSError:
            connection.close()
            return
        try:
            await greet(visitor)
            await visitor.closed
        except Exception:
            logger.exception("a connection failed")
        finally:
            with suppress(RuntimeError):
                visitor.transport.abort()

    def admit(self, visitor: Visitor, name: str) -> bool:
        if visitor in self._addresses:
            self._drop_stranger(visitor)
            if not self._count(visitor, name):
                visitor.transport.abort()
                return False
        return True

    def _count(self, visitor: Visitor, name: str) -> bool:
        if self._counts[name] >= MAX_PER_USER:
            logger.warning("refusing %s, who has %d connections", name, MAX_PER_USER)
            return False
        self._counts[name] += 1
        self._names[visitor] = name
        return True

    def _make_room_for(self, visitor: Visitor, address: str) -> None:
        """The oldest of the most crowded address goes, so an idle flood blocks nobody."""
        crowd = self._strangers.get(address, {})
        is_full = len(self._addresses) >= MAX_STRANGERS
        if is_full or len(crowd) >= MAX_STRANGERS_PER_ADDRESS:
            crowd = max(self._strangers.values(), key=len) if is_full else crowd
            oldest = next(iter(crowd))
            self._drop_stranger(oldest)
            self._tasks[oldest].cancel()
        self._strangers.setdefault(address, {})[visitor] = None
        self._addresses[visitor] = address

    def _drop_stranger(self, visitor: Visitor) -> None:
        address = self._addresses.pop(visitor)
        del self._strangers[address][visitor]
        if not self._strangers[address]:
            del self._strangers[address]

    def _forget(self, visitor: Visitor) -> None:
        del self._tasks[visitor]
        if visitor in self._addresses:
            self._drop_stranger(visitor)
        if name := self._names.pop(visitor, None):
            self._counts[name] -= 1


def _peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("iII", credentials)[1])
