"""Reads each producer's topic in a thread of its own, and hands the core a little at a time.

A producer has one parcel in the controller's inbox at most, so the others get their turn however
much it sends. Where it has got to is in the events, so a record is taken exactly once.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from typing import Any

from rota.engine.core import Core
from rota.engine.producers.answers import answer_all
from rota.engine.producers.letters import Letter, open_letter
from rota.engine.producers.registry import registry_at
from rota.errors import RotaError
from rota.events.log import Log, Mailbox
from rota.events.model import Producer

LOOK_EVERY_S = 0.1
READ_WAIT_S = 1
RETRY_S = 1
PARCEL_LETTERS = 400
DISCARD_EVERY_S = 5

logger = logging.getLogger(__name__)

Commit = Callable[[Callable[[], None]], Coroutine[Any, Any, None]]
"""Runs an action between two passes, and returns when its events are durable."""


async def follow_producers(core: Core, log: Log, commit: Commit) -> None:
    readers: dict[tuple[Producer, str], _Reader] = {}
    try:
        while True:
            wanted = {
                (each.producer, each.topic_id): each for each in core.state.producers.values()
            }
            for key in readers.keys() - wanted.keys():
                readers.pop(key).stop.set()
                core.problems.pop(f"producer {key[0].name}", None)
            for key in wanted.keys() - readers.keys():
                reader = readers[key] = _Reader(core, log, commit, *key, wanted[key].next_offset)
                threading.Thread(target=reader.run, name=key[0].name, daemon=True).start()
            for (producer, _), reader in readers.items():
                if reader.problem:
                    core.problems[f"producer {producer.name}"] = reader.problem
                else:
                    core.problems.pop(f"producer {producer.name}", None)
            await asyncio.sleep(LOOK_EVERY_S if readers else 5 * LOOK_EVERY_S)
    finally:
        for reader in readers.values():
            reader.stop.set()
            if reader.in_flight:
                reader.in_flight.cancel()


class _Reader:
    def __init__(
        self, core: Core, log: Log, commit: Commit, producer: Producer, topic_id: str, offset: int
    ) -> None:
        self._core, self._log, self._commit = core, log, commit
        self._name, self._topic_id = producer.name, topic_id
        self._registry = registry_at(producer.schema_registry) if producer.schema_registry else None
        self._loop = asyncio.get_running_loop()
        self._offset = offset
        self._durable = self._discarded = 0
        self.in_flight: Future[None] | None = None
        self.stop = threading.Event()
        self.problem = ""

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                with closing(self._log.mailbox(self._name, self.stop)) as mailbox:
                    self._follow(mailbox)
            except Exception as error:
                if not self.stop.is_set():
                    self.problem = f"the requests of producer {self._name} wait: {error}"
                    logger.warning("%s", self.problem, exc_info=not isinstance(error, RotaError))
                    self.stop.wait(RETRY_S)

    def _follow(self, mailbox: Mailbox) -> None:
        if mailbox.identity != self._topic_id:
            raise RotaError(f"{mailbox.topic} was replaced; `rota producer add` takes the new one")
        discard_at = 0.0
        while not self.stop.is_set():
            delivery = mailbox.read(self._offset, READ_WAIT_S)
            for at in range(0, len(delivery.records), PARCEL_LETTERS):
                parcel = delivery.records[at : at + PARCEL_LETTERS]
                self._hand_over([open_letter(*each, self._name, self._registry) for each in parcel])
            if delivery.lost:
                self._hand_over([Letter(offset, "", problem=why) for offset, why in delivery.lost])
            self._offset, self.problem = delivery.next_offset, ""
            if self._discarded < self._durable and time.monotonic() > discard_at:
                # The records hold scripts and environments, which are now in their proper place.
                mailbox.discard_before(durable := self._durable)
                self._discarded, discard_at = durable, time.monotonic() + DISCARD_EVERY_S

    def _hand_over(self, letters: list[Letter]) -> None:
        """The next parcel is read and decoded while this one is decided and committed."""
        while self.in_flight and not self.in_flight.done() and not self.stop.is_set():
            wait([self.in_flight], READ_WAIT_S)
        if not self.stop.is_set():
            self.in_flight = asyncio.run_coroutine_threadsafe(self._deliver(letters), self._loop)
            self._offset = letters[-1].offset + 1

    async def _deliver(self, letters: list[Letter]) -> None:
        await self._commit(partial(answer_all, self._core, self._name, self._topic_id, letters))
        if not self.stop.is_set():
            self._durable = letters[-1].offset + 1
