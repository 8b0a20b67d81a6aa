"""What every route is given: the gateway's links to the rest, and who is calling."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from rota.engine.access import Role, role_of
from rota.engine.net.identity import Identity
from rota.events.log import Log
from rota.gateway import cluster
from rota.gateway.callers import Caller, Callers
from rota.gateway.event_filter import Viewer
from rota.gateway.reader import Reader
from rota.gateway.switchboard import Switchboard
from rota.gateway.uplink import Uplink
from rota.home import Home, user_name
from rota.projections.views import ViewStore

P = ParamSpec("P")
T = TypeVar("T")


class Api:
    def __init__(self, home: Home, address: str, log: Log, views: ViewStore) -> None:
        loop = asyncio.get_running_loop()
        self.home, self.address, self.log = home, address, log
        self.reader = Reader(log, views, lambda: loop.call_soon_threadsafe(self._note_change))
        find_leader = partial(asyncio.to_thread, cluster.leader_address, self.reader)
        self.uplink = Uplink(home.controller_socket, find_leader)
        self.callers = Callers(self.reader, user_name(os.getuid()))
        self.switchboard = Switchboard()
        self.identity: Identity | None = None
        self._changed = asyncio.Event()

    def _note_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def changes(self, for_s: float) -> AsyncIterator[None]:
        """At once, and then whenever the views have moved since the last time."""
        deadline = time.monotonic() + for_s
        while True:
            changed = self._changed
            yield
            if (left_s := deadline - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), left_s)
            if left_s <= 0 or not changed.is_set():
                return


class Call(NamedTuple):
    api: Api
    caller: Caller
    headers: Mapping[str, str]

    async def ask(
        self, question: Callable[Concatenate[Reader, P], T], *words: P.args, **keywords: P.kwargs
    ) -> T:
        return await self.in_turn(partial(question, self.api.reader, *words, **keywords))

    async def in_turn(self, work: Callable[[], T]) -> T:
        """A thread cannot be cancelled, so its turn lasts even if the caller goes away."""
        turns = self.api.callers.turns[self.caller.user]

        def end_turn(done: "asyncio.Future[Any]") -> None:
            turns.release()
            done.exception()  # Or asyncio complains of one that nobody waited for.

        await turns.acquire()
        answer = asyncio.get_running_loop().run_in_executor(None, work)
        answer.add_done_callback(end_turn)
        return await asyncio.shield(answer)

    async def viewer(self) -> Viewer:
        role = role_of((await self.api.callers.state()).cluster, self.caller.user)
        return Viewer(self.caller.user, role is Role.ADMINISTRATOR)
