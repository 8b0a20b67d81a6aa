"""How gateways and agents stay connected to whichever controller leads."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from rota.engine.net.wire import Link
from rota.errors import RotaError

RECONNECT_S = 0.05
LOOKUP_EVERY_S = 1

FindLeader = Callable[[], Awaitable[str]]
"""The address that the views give."""


async def leader_links(local_address: str, find_leader: FindLeader) -> AsyncIterator[Link]:
    """Use each link until it closes, and then take the next.

    This directory's controller is tried whatever the views say, so that reaching it does not depend
    on them. A frozen controller closes nothing, so its link is closed when they name another.
    """
    addresses = [local_address]
    link: Link | None = None
    linked_to = ""

    async def watch_views() -> None:
        while True:
            with suppress(RotaError, OSError):
                leader = await find_leader()
                if link and leader != linked_to:
                    (
                        await Link.connect(leader)
                    ).close()  # The views may be the ones that are behind.
                    link.close()
                addresses[:] = [leader, local_address]
            await asyncio.sleep(LOOKUP_EVERY_S)

    watcher = asyncio.create_task(watch_views())
    try:
        while True:
            for linked_to in addresses:
                try:
                    link = await Link.connect(linked_to)
                except OSError:
                    continue
                yield link
                link = None
                break
            await asyncio.sleep(RECONNECT_S)
    finally:
        watcher.cancel()
