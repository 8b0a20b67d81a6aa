"""Follows the log into the outbox, and empties that with one task for each receiver."""

import asyncio
import logging
import random
import time
from contextlib import aclosing, closing
from weakref import WeakValueDictionary

from rota.engine.net.identity import read_identity
from rota.engine.notifier.courier import Courier, Undeliverable, Undelivered
from rota.engine.notifier.notices import Notice, Receiver
from rota.engine.notifier.outbox import Outbox, Waiting
from rota.engine.notifier.planner import Planner
from rota.engine.tasks import in_thread
from rota.errors import Unavailable
from rota.events.log import Log
from rota.events.model import SECOND_US
from rota.projections.fold import fold
from rota.projections.replay import decode_next, latest_snapshot, read_events, recover

TICK_S = 1
MAX_RETRY_S = 600
AT_ONCE_PER_SERVER = 8
"""For each owner."""
_CATCH_UP_BATCH = 1000

logger = logging.getLogger(__name__)


class Notifier:
    def __init__(self, log: Log, outbox_path: str) -> None:
        self._log, self._outbox = log, Outbox(outbox_path, log.identity)
        self._planner = Planner(latest_snapshot(log, self._outbox.seq), log.identity)
        self._served: set[Receiver] = set()
        self._slots: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self) -> None:
        if (identity := read_identity(self._log)) is None:
            raise Unavailable("no controller has led this cluster yet")
        self._catch_up()  # Before anything is sent, since a URL may have been disallowed meanwhile.
        state, courier = self._planner.state, Courier(identity)
        async with aclosing(courier), asyncio.TaskGroup() as tasks:
            with closing(self._log.reader(state.seq)) as reader:
                due = set(self._outbox.receivers)
                while True:
                    for receiver in (due - self._served) & self._outbox.receivers.keys():
                        self._served.add(receiver)
                        tasks.create_task(self._serve(receiver, courier))
                    notices = []
                    for record in await in_thread(reader.poll, TICK_S):
                        notices += self._planner.apply(decode_next(record, state.seq))
                    due = {notice.receiver for notice in self._store(notices, is_live=True)}

    def _catch_up(self) -> None:
        state, notices = self._planner.state, list[Notice]()
        # Without a position, what would have been given up by now is not sent again.
        oldest_us = 0
        if not self._outbox.seq:
            kept_s = recover(self._log).cluster.config.notifications.give_up_after_s
            oldest_us = int((time.time() - kept_s) * SECOND_US)
        done_seq = self._outbox.seq
        for event, _ in read_events(self._log, state.seq):
            if event.seq <= done_seq or event.time_us < oldest_us:
                fold(state, event)
            elif len(notices := notices + self._planner.apply(event)) >= _CATCH_UP_BATCH:
                self._store(notices, is_live=False)
                notices = []
        self._store(notices, is_live=False)

    def _store(self, notices: list[Notice], is_live: bool) -> list[Notice]:
        now_s, seq, clock_us = time.time(), self._planner.state.seq, self._outbox.clock_us
        if is_live and (now_us := int(now_s * SECOND_US)) - clock_us >= TICK_S * SECOND_US:
            notices += self._planner.passing_time(clock_us, now_us)
            self._outbox.clock_us = clock_us = now_us
        if notices or seq != self._outbox.seq:
            self._outbox.add(notices, seq, clock_us, now_s)
        return notices

    async def _serve(self, receiver: Receiver, courier: Courier) -> None:
        slots = self._slots.setdefault(receiver.server, asyncio.Semaphore(AT_ONCE_PER_SERVER))
        while receiver in self._outbox.receivers:
            async with slots:
                pause_s = await self._attempt(self._outbox.first(receiver), courier)
            await asyncio.sleep(pause_s)
        self._served.remove(receiver)

    async def _attempt(self, waiting: Waiting, courier: Courier) -> float:
        """Returns how long the receiver is left alone."""
        config, receiver = self._planner.state.cluster.config, waiting.notice.receiver
        about = " ".join(receiver.server).strip()
        try:
            await courier.deliver(waiting.notice, config)
        except Undeliverable as error:
            logger.warning("dropped a notice (%s): %s", about, error)
        except Undelivered as error:
            settings = config.notifications
            self._outbox.note_failure(waiting, str(error))
            if count := self._outbox.expire(receiver, time.time() - settings.give_up_after_s):
                logger.warning("gave up on %d notices (%s): %s", count, about, error)
            pause_s = min(settings.first_retry_s << min(waiting.failures, 10), MAX_RETRY_S)
            return pause_s * random.uniform(0.8, 1) if receiver in self._outbox.receivers else 0
        self._outbox.remove(waiting)
        return 0
