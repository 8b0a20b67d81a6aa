"""The gateway's link to whichever controller leads. It repeats a call until one answers."""

import asyncio
import itertools
import uuid

from rota.engine.controller.protocol import Answer, Call
from rota.engine.net.leader_links import FindLeader, leader_links
from rota.engine.net.wire import Link, frame
from rota.errors import Refusal, Unavailable
from rota.events.requests import AnyRequest, Reply
from rota.gateway.callers import Caller


class Uplink:
    def __init__(self, local_address: str, find_leader: FindLeader) -> None:
        self._links = leader_links(local_address, find_leader)
        self._link: Link | None = None
        self._numbers = itertools.count()
        self._unanswered: dict[int, tuple[bytes, asyncio.Future[list[Reply]]]] = {}

    async def call(
        self, caller: Caller, requests: list[AnyRequest], timeout_s: float
    ) -> list[Reply]:
        for request in requests:  # Repeating a call is safe only because of these ids.
            request.request_id = request.request_id or uuid.uuid4().hex
        number = next(self._numbers)
        try:
            framed = frame(Call(number, caller.user, requests, caller.token_id))
        except OverflowError as error:
            raise Refusal("invalid request: a number in it is too large") from error
        answer: asyncio.Future[list[Reply]] = asyncio.get_running_loop().create_future()
        self._unanswered[number] = (framed, answer)
        try:
            if self._link:
                self._link.send_frame(framed)
            async with asyncio.timeout(timeout_s):
                return await answer
        except TimeoutError:
            cause = "it is starting, it is down, or it cannot reach the log"
            raise Unavailable(f"no controller answered within {timeout_s:g} s: {cause}") from None
        finally:
            del self._unanswered[number]

    async def stay_connected(self) -> None:
        async for link in self._links:
            self._link = link
            for framed, _ in self._unanswered.values():
                link.send_frame(framed)
            async for answer in link.receive(Answer):
                _, waiting = self._unanswered.get(answer.number, (None, None))
                if waiting and not waiting.done():
                    waiting.set_result(answer.replies)
