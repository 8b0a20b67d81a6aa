"""Carries callers' streams between the gateways and the keeper."""

import asyncio
from collections.abc import AsyncIterator, Callable

from rota.engine.keeper.protocol import Reachable
from rota.engine.net.wire import Link
from rota.engine.streams import FilePart, Hangup, Relayed, Returned

MAX_UNSENT_BYTES = 256 * 2**20


class Relay:
    def __init__(self, keeper: Link, heartbeat_s: Callable[[], float]) -> None:
        self._keeper, self._heartbeat_s = keeper, heartbeat_s
        self._gateways: set[Link] = set()
        self._channels: dict[int, Link] = {}

    def pass_back(self, returned: Returned) -> None:
        if gateway := self._channels.get(returned.channel):
            gateway.send(returned)
            if gateway.unsent_bytes > MAX_UNSENT_BYTES:  # Its callers resume where they were.
                gateway.close()
            if isinstance(returned.message, FilePart):
                del self._channels[returned.channel]

    async def follow(self, links: AsyncIterator[Link]) -> None:
        async for link in links:
            self._gateways.add(link)
            self._keeper.send(Reachable(True))
            beats = asyncio.create_task(link.keep_beating(self._heartbeat_s))
            try:
                async for relayed in link.receive(Relayed):
                    self._channels[relayed.channel] = link
                    if isinstance(relayed.message, Hangup):
                        del self._channels[relayed.channel]
                    self._keeper.send(relayed)
                    await self._keeper.drain()
            finally:
                beats.cancel()
                link.close()
            self._gateways.remove(link)
            for channel in [key for key, each in self._channels.items() if each is link]:
                del self._channels[channel]
                self._keeper.send(Relayed(channel, "", Hangup()))
            self._keeper.send(Reachable(bool(self._gateways)))
