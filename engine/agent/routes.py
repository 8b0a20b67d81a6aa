"""How an agent reaches the controller and the gateways: on this machine, or over TLS."""

import asyncio
import itertools
import logging
import random
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import NamedTuple

from rota.engine.agent.membership import Membership
from rota.engine.net.hello import Hello, Service, dial
from rota.engine.net.leader_links import RECONNECT_S, leader_links
from rota.engine.net.wire import Link
from rota.errors import Forbidden
from rota.home import Home
from rota.tokens import WrongServer

MAX_BACKOFF_S = 2

logger = logging.getLogger(__name__)


class Routes(NamedTuple):
    """Use each link until it closes, and then take the next."""

    controller: AsyncIterator[Link]
    gateways: list[AsyncIterator[Link]]


def local_routes(home: Home, node: str, find_leader: Callable[[], str]) -> Routes:
    async def gateway() -> AsyncIterator[Link]:
        while True:
            with suppress(OSError):
                link = await Link.connect(home.nodes_socket)
                link.send(node)
                yield link
            await asyncio.sleep(RECONNECT_S)

    controller = leader_links(home.controller_socket, lambda: asyncio.to_thread(find_leader))
    return Routes(controller, [gateway()])


def remote_routes(membership: Membership) -> Routes:
    """Only the leader listens, so trying each address in turn finds it."""
    addresses, token = membership.addresses, membership.token
    return Routes(
        _redial(addresses, token, "control"), [_redial([each], token, "node") for each in addresses]
    )


async def _redial(addresses: list[str], token: str, service: Service) -> AsyncIterator[Link]:
    """Raises Forbidden once the controller no longer knows this node."""
    backoff_s = RECONNECT_S
    for address in itertools.cycle(addresses):
        try:
            link = await dial(address, Hello(token, service))
        except (OSError, WrongServer, Forbidden) as error:
            if service == "control" and isinstance(error, Forbidden):
                raise Forbidden(f"{error}; to join again, give a new --token") from error
            if service == "control":
                logger.warning("cannot reach %s: %s", address, str(error) or "no answer")
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S / len(addresses))
        else:
            backoff_s = RECONNECT_S
            yield link
        await asyncio.sleep(backoff_s * random.uniform(0.5, 1))  # A thousand must not come at once.
