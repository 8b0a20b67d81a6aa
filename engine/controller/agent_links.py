"""Which link serves which node. Launches are signed as they leave."""

import time
from typing import NamedTuple

from rota.engine.agent.credentials import Signer
from rota.engine.agent.protocol import Join, Orders
from rota.engine.net.identity import Identity
from rota.engine.net.wire import Link
from rota.events.model import Token


class _Line(NamedTuple):
    link: Link
    signer: Signer
    token: Token | None


def clock_us() -> int:
    return time.monotonic_ns() // 1000


class AgentLinks:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._lines: dict[str, _Line] = {}

    def add(self, link: Link, join: Join, token: Token | None) -> None:
        before = self._lines.get(join.node)
        if before and before.link is not link:
            before.link.close()
        signer = Signer(self._identity.launch_key(join.node), join, clock_us())
        self._lines[join.node] = _Line(link, signer, token)

    def serves(self, link: Link, node: str) -> bool:
        return node in self._lines and self._lines[node].link is link

    def remove(self, node: str) -> None:
        self._lines.pop(node).link.close()

    def send(self, node: str, orders: Orders) -> None:
        if line := self._lines.get(node):
            if orders.settings:
                line.link.excuse_silence()
                orders.launch_key = b"" if line.token else line.signer.key
            line.signer.sign(orders, clock_us())
            line.link.send(orders)

    def count_beat(self) -> None:
        for line in self._lines.values():
            line.link.count_beat()

    def without_token(self, tokens: dict[str, Token]) -> list[str]:
        lines = self._lines.items()
        return [node for node, line in lines if line.token and line.token.id not in tokens]
