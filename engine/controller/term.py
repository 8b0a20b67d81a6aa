"""One controller's time in the lead: take inputs, decide, schedule, commit, then answer."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rota.engine.agent.protocol import Join, Report
from rota.engine.controller.committer import Committer
from rota.engine.controller.protocol import Answer, Call
from rota.engine.controller.triggers import Triggers
from rota.engine.core import Core
from rota.engine.scheduler.vectors import NEVER
from rota.engine.wire import Link
from rota.events import requests as rq
from rota.events.model import Trigger

# Inputs and scheduling each get this long before their events are committed. That bounds a batch,
# and how long one user's work holds up another's.
INPUT_SLICE_S = 0.02
PASS_SLICE_S = 0.005
MAX_WAITING_INPUTS = 256

logger = logging.getLogger(__name__)


def now_us() -> int:
    return time.time_ns() // 1000


class Term:
    def __init__(self, core: Core, committer: Committer) -> None:
        self.core, self._committer = core, committer
        self.notes: list[str] = []
        """About the last time that the controller read its configuration file."""
        self._inbox: asyncio.Queue[Callable[[], None]] = asyncio.Queue(MAX_WAITING_INPUTS)
        self._wake = asyncio.Event()
        self._held: list[tuple[Link, object]] = []
        self._agents: dict[str, Link] = {}
        self._refused_agents: dict[Link, str] = {}
        self._links: set[Link] = set()
        self._triggers = Triggers(self._mark_due)
        self._commit_thread = ThreadPoolExecutor(1, "commit")
        self.has_committed = self._is_over = False
        self._logged_errors: dict[str, str] = {}

    async def run(self) -> None:
        """Until cancelled. After an error the state is ahead of the log, and must be dropped."""
        try:
            await self._triggers.fire(Trigger.FIRST_RUN)
            while True:
                await self._wake.wait()
                self._wake.clear()
                await self._turn()
        finally:
            self._is_over = True
            self._commit_thread.shutdown()  # The writer must not be closed in mid-commit.
            self._triggers.close()
            for link in self._links:
                link.close()

    async def accept(self, action: Callable[[], None]) -> None:
        """Run it between two passes."""
        if not self._is_over:
            await self._inbox.put(action)
            self._wake.set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link, node = Link(reader, writer), ""
        if self._is_over:
            link.close()
            return
        self._links.add(link)
        async for message in link.receive(Call | Join | Report):
            if isinstance(message, Call):
                if any(isinstance(request, rq.Schedule) for request in message.requests):
                    await self._triggers.fire(Trigger.ON_DEMAND)
                await self.accept(partial(self._on_call, link, message))
            elif isinstance(message, Join):
                node = message.node
                await self.accept(partial(self._on_join, link, message))
            else:
                await self.accept(partial(self._on_report, link, node, message))
        self._links.discard(link)
        await self.accept(partial(self._on_close, link, node))

    def _mark_due(self, trigger: Trigger) -> None:
        if trigger is not Trigger.TIMER:  # The core can tell whether a timer is still wanted.
            self.core.due.add(trigger)
        self._wake.set()

    async def _turn(self) -> None:
        core = self.core
        core.advance_clock(now_us())
        until = time.monotonic() + INPUT_SLICE_S
        while not self._inbox.empty() and time.monotonic() < until:
            self._inbox.get_nowait()()
        until = time.monotonic() + PASS_SLICE_S
        core.schedule(lambda: time.monotonic() > until)

        batch, held, self._held = core.take_batch(), self._held, []
        if batch.events or batch.orders or self._committer.is_overdue:
            commit = self._commit_thread.submit(self._committer.commit, batch, core.state.seq)
            await asyncio.wrap_future(commit)
            self.has_committed = True
        else:
            await asyncio.sleep(0)
        for node, orders in batch.orders.items():
            if node in self._agents:
                self._agents[node].send(orders)
        for link, message in held:
            for reply in message.replies if isinstance(message, Answer) else ():
                reply.seq = core.state.seq  # So that the caller also sees what the pass did.
            link.send(message)

        self._log_plugin_errors()
        self._triggers.set_interval(core.state.cluster.config.scheduler.interval_s)
        if core.next_timer_us < NEVER:
            self._triggers.wake_by(core.next_timer_us)
        if core.has_more_to_schedule or not self._inbox.empty():
            self._wake.set()

    def _on_call(self, link: Link, call: Call) -> None:
        replies = [self.core.handle(call.user, request) for request in call.requests]
        for request, reply in zip(call.requests, replies, strict=True):
            if isinstance(request, rq.Inspect):
                reply.warnings = (*self.notes, *self._refused_agents.values())
            elif isinstance(request, rq.Reconfigure) and not reply.error:
                self.notes = []
        self._held.append((link, Answer(call.number, replies)))

    def _on_join(self, link: Link, join: Join) -> None:
        self._refused_agents.pop(link, None)
        if refusal := self.core.agents.join(join, self.core.now_us):
            self._refused_agents[link] = f"an agent for {join.node} cannot join: {refusal.refusal}"
            self._held.append((link, refusal))
            return
        if self._agents.get(join.node, link) is not link:
            self._agents[join.node].close()
        self._agents[join.node] = link

    def _on_report(self, link: Link, node: str, report: Report) -> None:
        if self._agents.get(node) is link:
            self.core.agents.report(node, report.facts)

    def _on_close(self, link: Link, node: str) -> None:
        self._refused_agents.pop(link, None)
        if self._agents.get(node) is link:
            del self._agents[node]
            self.core.agents.leave(node)

    def _log_plugin_errors(self) -> None:
        for name, text in self.core.scheduler.plugins.errors.items():
            if self._logged_errors.get(name) != text:
                self._logged_errors[name] = text
                logger.warning("%s: %s", name, text)
