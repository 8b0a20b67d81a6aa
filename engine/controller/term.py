"""One controller's time in the lead: take inputs, decide, schedule, commit, then answer."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from rota.engine import site_scripts
from rota.engine.agent.protocol import Enrol, Enrolled, Health, Join, Report
from rota.engine.controller.agent_links import AgentLinks
from rota.engine.controller.committer import Committer
from rota.engine.controller.protocol import Answer, Call
from rota.engine.controller.triggers import Triggers
from rota.engine.core import Core
from rota.engine.dispatch.outbox import Errand
from rota.engine.net.door import Visitor
from rota.engine.net.hello import MAX_HELLO_BYTES, Hello, Welcome, find_token
from rota.engine.net.identity import Identity
from rota.engine.net.wire import Link
from rota.engine.scheduler.vectors import NEVER
from rota.engine.syntax import hostlist
from rota.errors import Forbidden, Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Token, Trigger

# Inputs and scheduling each get this long before their events are committed. That bounds a batch,
# and how long one user's work holds up another's.
INPUT_SLICE_S = 0.02
PASS_SLICE_S = 0.005
MAX_WAITING_INPUTS = 256
MAX_ERRANDS = 64
MAX_REPORT_BYTES = 16 * 2**20

logger = logging.getLogger(__name__)


def now_us() -> int:
    return time.time_ns() // 1000


def _is_final(message: object) -> bool:
    return not (isinstance(message, Answer) and any(each.pending for each in message.replies))


def _log_node_news(events: list[ev.Event]) -> None:
    for event in events:
        if isinstance(event, ev.NodeLeft | ev.NodeLost):
            logger.info(
                "node %s is %s", event.node, "down" if isinstance(event, ev.NodeLost) else "away"
            )
        elif isinstance(event, ev.NodeJoined):
            logger.info("node %s has joined", event.node)
        elif isinstance(event, ev.NodeHealthChanged):
            logger.info("node %s: %r", event.node, event.problem or "it is healthy")
        elif isinstance(event, ev.NodesDrained):
            logger.info("%s drained %s: %r", event.by, hostlist.compress(event.nodes), event.reason)


class Term:
    def __init__(self, core: Core, committer: Committer, identity: Identity) -> None:
        self.core, self._committer, self._identity = core, committer, identity
        self.notes: list[str] = []
        """About the last time that the controller read its configuration file."""
        self._inbox: asyncio.Queue[Callable[[], None]] = asyncio.Queue(MAX_WAITING_INPUTS)
        self._wake = asyncio.Event()
        self._held: list[tuple[Link, object]] = []
        self._awaiting_commit: list[asyncio.Event] = []
        self._agents = AgentLinks(identity)
        self._refused_agents: dict[Link, str] = {}
        self._chores = asyncio.TaskGroup()
        self._errand_slots = asyncio.Semaphore(MAX_ERRANDS)
        self._triggers = Triggers(self._mark_due)
        self._commit_thread = ThreadPoolExecutor(1, "commit")
        self.has_committed = self._is_over = False
        self._logged_errors: dict[str, str] = {}

    async def run(self) -> None:
        """Until cancelled. After an error the state is ahead of the log, and must be dropped."""
        try:
            async with self._chores:
                self._chores.create_task(self._count_beats())
                await self._triggers.fire(Trigger.FIRST_RUN)
                while True:
                    await self._wake.wait()
                    self._wake.clear()
                    await self._turn()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self._is_over = True
            self._commit_thread.shutdown()  # The writer must not be closed in mid-commit.
            self._triggers.close()

    async def accept(self, action: Callable[[], None]) -> None:
        """Run it between two passes."""
        if not self._is_over:
            await self._inbox.put(action)
            self._wake.set()

    async def commit(self, action: Callable[[], None]) -> None:
        """Like `accept`, but it returns only when the action's events are durable."""
        durable = asyncio.Event()

        def act() -> None:
            action()
            self._awaiting_commit.append(durable)

        await self.accept(act)
        await durable.wait()

    async def serve_trusted(self, visitor: Visitor) -> None:
        """Gateways and agents, on the private socket."""
        visitor.allow(None)
        link = visitor.link()
        await self._follow(link, link.receive(Call | Join | Report | Health), None)

    async def serve_node(self, visitor: Visitor) -> None:
        link = visitor.link()
        if (hello := await link.next(Hello, MAX_HELLO_BYTES)) is None:
            return
        try:
            token = find_token(self.core.state.tokens, hello.token, now_us())
            if token.kind == "user" or hello.service != "control":
                raise Forbidden("this is the port for nodes, and needs `rota token create --join`")
        except Forbidden as error:
            link.send(Welcome(str(error)))
            return
        if visitor.admit(f"token {token.id}"):
            link.send(Welcome())
            if token.kind == "join":
                if enrol := await link.next(Enrol, MAX_HELLO_BYTES):
                    await self.accept(partial(self._on_enrol, link, enrol, token))
            else:
                visitor.allow(None)
                kinds = Enrol | Join | Report | Health
                await self._follow(link, link.receive(kinds, MAX_REPORT_BYTES), token)

    async def _follow(self, link: Link, messages: AsyncIterator[Any], token: Token | None) -> None:
        node = ""
        async for message in messages:
            if isinstance(message, Call):
                if any(isinstance(each, rq.Schedule) for each in message.requests):
                    await self._triggers.fire(Trigger.ON_DEMAND)
                await self.accept(partial(self._on_call, link, message))
            elif isinstance(message, Report | Health):
                await self.accept(partial(self._on_news, link, node, message))
            elif token and message.node != token.subject:
                link.close()
            elif isinstance(message, Join):
                node = message.node
                await self.accept(partial(self._on_join, link, message, token))
            elif token:
                await self.accept(partial(self._on_enrol, link, message, token))
        await self.accept(partial(self._on_close, link, node))

    async def _count_beats(self) -> None:
        waited_s = 0.0
        while True:
            interval_s = self.core.agents.outbox.settings().heartbeat_s
            await asyncio.sleep(nap_s := min(interval_s, 1))
            if (waited_s := waited_s + nap_s) >= interval_s:
                waited_s = 0
                self._agents.count_beat()

    async def _run_errand(self, errand: Errand) -> None:
        async with self._errand_slots:
            failure = await site_scripts.run(errand.command, errand.variables, errand.timeout_s)
        if failure:
            logger.warning("the %s of job %d %s", errand.kind, errand.key[0], failure)
        done = self.core.agents.attempts.errand_done
        await self.accept(partial(done, errand.kind, errand.key, failure))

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

        batch, held = core.take_batch(), [each for each in self._held if _is_final(each[1])]
        self._held = [each for each in self._held if not _is_final(each[1])]
        if batch.events or batch.orders or self._committer.is_overdue:
            commit = self._commit_thread.submit(self._committer.commit, batch, core.state.seq)
            await asyncio.wrap_future(commit)
            self.has_committed = True
        else:
            await asyncio.sleep(0)
        for node, orders in batch.orders.items():
            self._agents.send(node, orders)
        while self._awaiting_commit:
            self._awaiting_commit.pop().set()
        for errand in batch.errands:
            self._chores.create_task(self._run_errand(errand))
        for link, message in held:
            for reply in message.replies if isinstance(message, Answer) else ():
                reply.seq = core.state.seq  # So that the caller also sees what the pass did.
            link.send(message)

        _log_node_news(batch.events)
        self._log_plugin_errors()
        self._triggers.set_interval(core.state.cluster.config.scheduler.interval_s)
        if core.next_timer_us < NEVER:
            self._triggers.wake_by(core.next_timer_us)
        if core.has_more_to_schedule or not self._inbox.empty():
            self._wake.set()

    def _on_call(self, link: Link, call: Call) -> None:
        tokens = self.core.state.tokens
        if call.token_id and call.token_id not in tokens:
            replies = [rq.Reply(0, error="the token has been revoked") for _ in call.requests]
            self._held.append((link, Answer(call.number, replies)))
            return
        replies = [self.core.handle(call.user, request) for request in call.requests]
        if any(isinstance(each, rq.RevokeToken | rq.RemoveNodes) for each in call.requests):
            for node in self._agents.without_token(tokens):
                self._drop(node)
        for request, reply in zip(call.requests, replies, strict=True):
            if isinstance(request, rq.Inspect):
                reply.warnings = (*self.notes, *self._refused_agents.values())
            elif isinstance(request, rq.Reconfigure) and not reply.error:
                self.notes = []
        self._held.append((link, Answer(call.number, replies)))

    def _on_enrol(self, link: Link, enrol: Enrol, shown: Token) -> None:
        try:
            if shown.id not in self.core.state.tokens:
                raise Forbidden("the token has been revoked")
            self.core.enrol(Token(enrol.digest, "node", enrol.node), shown.id)
            self._held.append((link, Enrolled(self._identity.launch_key(enrol.node))))
        except Refusal as refusal:
            self._held.append((link, Enrolled(refusal=str(refusal))))

    def _on_join(self, link: Link, join: Join, token: Token | None) -> None:
        self._refused_agents.pop(link, None)
        if token and token.id not in self.core.state.tokens:
            link.close()
        elif refusal := self.core.agents.join(join):
            self._refused_agents[link] = f"an agent for {join.node} cannot join: {refusal.refusal}"
            self._held.append((link, refusal))
        else:
            self._agents.add(link, join, token)

    def _on_news(self, link: Link, node: str, news: Report | Health) -> None:
        if not self._agents.serves(link, node) or node not in self.core.state.nodes:
            return
        if isinstance(news, Report):
            self.core.agents.report(node, news.facts)
        else:
            self.core.agents.note_health(node, news.problem)

    def _on_close(self, link: Link, node: str) -> None:
        self._refused_agents.pop(link, None)
        if self._agents.serves(link, node):
            self._drop(node)

    def _drop(self, node: str) -> None:
        self._agents.remove(node)
        self.core.agents.leave(node)

    def _log_plugin_errors(self) -> None:
        for name, text in self.core.scheduler.plugins.errors.items():
            if self._logged_errors.get(name) != text:
                self._logged_errors[name] = text
                logger.warning("%s: %s", name, text)
