"""Connects callers to nodes. Agents dial in, so no node needs an open port."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from rota.engine.net.wire import Link
from rota.engine.streams import (
    MAX_MESSAGE_BYTES,
    Absent,
    FilePart,
    FromNode,
    Hangup,
    ReadFile,
    Relayed,
    Returned,
    ToCaller,
    ToNode,
)
from rota.errors import Unavailable

READ_TIMEOUT_S = 8
MAX_UNSENT_BYTES = 64 * 2**20
MAX_RETURNED_BYTES = 64 * 2**20


@dataclass
class _Channel:
    deliver: Callable[[str, FromNode], None]
    nodes: set[str] = field(default_factory=set)


class Switchboard:
    def __init__(self) -> None:
        self._nodes: dict[str, Link] = {}
        self._channels: dict[int, _Channel] = {}

    async def serve_node(self, name: str, link: Link) -> None:
        self._disconnect(name)
        self._nodes[name] = link
        try:
            async for returned in link.receive(Returned, MAX_RETURNED_BYTES):
                channel = self._channels.get(returned.channel)
                if channel and name in channel.nodes:
                    channel.deliver(name, returned.message)
        finally:
            if self._nodes.get(name) is link:
                self._disconnect(name)

    def _disconnect(self, name: str) -> None:
        if link := self._nodes.pop(name, None):
            link.close()
            for channel in self._channels.values():
                if name in channel.nodes:
                    channel.nodes.remove(name)
                    channel.deliver(name, Absent(is_reachable=False))

    async def serve_caller(self, user: str, link: Link, is_local: bool) -> None:
        """The keeper checks that a step is this user's."""

        def deliver(node: str, message: FromNode) -> None:
            link.send(ToCaller(node, message))
            if link.unsent_bytes > MAX_UNSENT_BYTES:
                link.close()

        number, channel, goodbye = secrets.randbits(63), _Channel(deliver), None
        self._channels[number] = channel
        try:
            async for each in link.receive(ToNode, MAX_MESSAGE_BYTES):
                if isinstance(each.message, Hangup):
                    goodbye = each.message
                    break
                if node := self._nodes.get(each.node):
                    channel.nodes.add(each.node)
                    node.send(Relayed(number, user, each.message))
                    await node.drain()
                else:
                    deliver(each.node, Absent(is_reachable=False))
            goodbye = goodbye or Hangup(for_good=is_local)
        finally:
            link.close()
            del self._channels[number]
            for name in channel.nodes:
                self._nodes[name].send(Relayed(number, user, goodbye or Hangup()))

    async def read(self, name: str, user: str, path: str, offset: int) -> FilePart:
        answers: asyncio.Queue[FromNode] = asyncio.Queue()
        number = secrets.randbits(63)
        self._channels[number] = _Channel(lambda _, message: answers.put_nowait(message), {name})
        try:
            if node := self._nodes.get(name):
                node.send(Relayed(number, user, ReadFile(path, offset)))
                if isinstance(
                    part := await asyncio.wait_for(answers.get(), READ_TIMEOUT_S), FilePart
                ):
                    return part
        except TimeoutError:
            pass
        finally:
            del self._channels[number]
        raise Unavailable(f"node {name} does not answer")
