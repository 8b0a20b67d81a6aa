"""Who is calling: by the kernel's word, by a node's, or by a token."""

import asyncio
import time
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from rota.engine.access import check_served
from rota.engine.net.hello import Hello, find_token
from rota.errors import Forbidden, Unavailable
from rota.events.model import Token
from rota.gateway.reader import MAX_WAIT_S, Reader
from rota.home import user_name
from rota.projections.state import Cluster, State

MAX_BUSY_PER_USER = 4
_NAMES_KEPT_S = 60


class Caller(NamedTuple):
    user: str
    token_id: str = ""
    is_vouched_for: bool = True
    """By a kernel. Otherwise it showed a token of its own."""


@lru_cache(maxsize=4096)
def _name_of(uid: int, period: int) -> str:
    return user_name(uid)


class Callers:
    def __init__(self, reader: Reader, owner: str) -> None:
        self._reader, self._cluster = reader, Cluster(owner=owner)
        self._needed_seq = 0
        self.turns: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(MAX_BUSY_PER_USER)
        )
        """By user, for whatever takes a thread or much memory."""

    def require(self, seq: int) -> None:
        """A change of tokens up to here has been acknowledged."""
        self._needed_seq = max(self._needed_seq, seq)

    async def state(self) -> State:
        """The projector's own, so that callers are known even while the views are away."""
        deadline = time.monotonic() + MAX_WAIT_S
        while (state := self._reader.projected) is None or state.seq < self._needed_seq:
            if time.monotonic() > deadline:
                raise Unavailable("the gateway has not caught up with the log; see `rota status`")
            self._reader.projector.hurry.set()
            await asyncio.sleep(0.005)
        return state

    async def token(self, secret: str) -> Token:
        return find_token((await self.state()).tokens, secret, time.time_ns() // 1000)

    def is_valid(self, token_id: str) -> bool:
        state = self._reader.projected
        return not token_id or state is None or token_id in state.tokens

    def by_uid(self, uid: int) -> Caller:
        return self._served(Caller(_name_of(uid, int(time.monotonic() // _NAMES_KEPT_S))))

    async def by_hello(self, hello: Hello) -> Caller:
        token = await self.token(hello.token)
        if token.kind == "node" and hello.user:
            return self._served(Caller(hello.user, token.id))
        if token.kind != "user" or hello.user:
            raise Forbidden("this is not a user's token")
        return self._served(Caller(token.subject, token.id, is_vouched_for=False))

    def _served(self, caller: Caller) -> Caller:
        check_served(self._cluster, caller.user)
        if caller.user.isdigit() and caller.user != self._cluster.owner:
            raise Forbidden(f"uid {caller.user} has no account on this machine")
        return caller
