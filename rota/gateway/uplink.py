"""The gateway's link to whichever controller leads. It repeats a call until one answers."""

import asyncio
import itertools
import uuid
from collections.abc import Awaitable, Callable

from rota.engine.controller.protocol import Answer, Call
from rota.engine.wire import Link, reach_leader
from rota.errors import Unavailable
from rota.events.requests import AnyRequest, Reply


class Uplink:
    def __init__(self, local_address: str, find_leader: Callable[[], Awaitable[str]]) -> None:
        self._local_address, self._find_leader = local_address, find_leader
        self._link: Link | None = None
        self._numbers = itertools.count()
        self._unanswered: dict[int, tuple[Call, asyncio.Future[list[Reply]]]] = {}

    async def call(self, user: str, requests: list[AnyRequest], timeout_s: float) -> list[Reply]:
        for request in requests:  # Repeating a call is safe only because of these ids.
            request.request_id = request.request_id or uuid.uuid4().hex
        call = Call(next(self._numbers), user, requests)
        answer: asyncio.Future[list[Reply]] = asyncio.get_running_loop().create_future()
        self._unanswered[call.number] = (call, answer)
        if self._link:
            self._link.send(call)
        try:
            async with asyncio.timeout(timeout_s):
                return await answer
        except TimeoutError:
            cause = "it is starting, it is down, or it cannot reach the log"
            raise Unavailable(f"no controller answered within {timeout_s:g} s: {cause}") from None
        finally:
            del self._unanswered[call.number]

    async def stay_connected(self) -> None:
        while True:
            link = self._link = await reach_leader(self._local_address, self._find_leader)
            for call, _ in self._unanswered.values():
                link.send(call)
            async for answer in link.receive(Answer):
                _, waiting = self._unanswered.get(answer.number, (None, None))
                if waiting and not waiting.done():
                    waiting.set_result(answer.replies)
            self._link = None
