"""The keeper's process: it obeys its agent, watches the attempts and spools their exits.

It outlives the agent and the controller, and leaves when it has neither an agent nor a job.
"""

import asyncio
import hashlib
import logging
import signal
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from rota import logs, sockets
from rota.engine.agent.protocol import (
    AnyFact,
    Exited,
    Key,
    Report,
    Settings,
    Started,
    StepExited,
    is_final,
)
from rota.engine.keeper import processes
from rota.engine.keeper.attempt import Attempt, Yard, now_us
from rota.engine.keeper.callers import Callers
from rota.engine.keeper.containment import MEASURING_SHARE, Cores, Pens
from rota.engine.keeper.flock import Flock
from rota.engine.keeper.journal import Begun, Forgotten, Journal, Note
from rota.engine.keeper.protocol import Commands, Memory, Reachable
from rota.engine.net.wire import READ_AHEAD_BYTES, Link
from rota.engine.streams import Relayed
from rota.home import Home

FIRST_AGENT_WAIT_S = 10
SYNC_AFTER_S = 1
SAMPLE_EVERY_S = 0.5
SAMPLE_CLOSELY_EVERY_S = 0.05

logger = logging.getLogger(__name__)


class Keeper:
    def __init__(self, journal: Journal, pens: Pens, file_limit: int) -> None:
        self._journal = journal
        self._loop = asyncio.get_running_loop()
        self._agent: Link | None = None
        flock = Flock(file_limit, pens.home_cgroup)
        self._callers = Callers(flock, self._tell_agent)
        cores = Cores.of_this_machine()
        self._yard = Yard(flock, pens, cores, Settings(), self._publish, self._callers.sessions)
        self._attempts: dict[Key, Attempt] = {}
        self._duties = asyncio.TaskGroup()
        self._news: list[AnyFact] = []
        self._sync_timer: asyncio.TimerHandle | None = None
        self._has_jobs, self._idle = asyncio.Event(), asyncio.Event()
        self._sample_at = 0.0

    async def run(self, socket_path: str) -> None:
        self._end_orphans()
        self._loop.call_later(FIRST_AGENT_WAIT_S, self._idle.set)
        listener = sockets.listen(socket_path)
        async with self._duties:
            server = await asyncio.start_unix_server(
                self._serve, sock=listener, limit=READ_AHEAD_BYTES
            )
            chores = [self._duties.create_task(each) for each in (self._tick(), self._sample())]
            while await self._idle.wait() and not self._can_leave():
                self._idle.clear()
            server.close()
            for chore in chores:
                chore.cancel()
        self._yard.pens.tidy()

    def _can_leave(self) -> bool:
        if self._agent or self._attempts:
            return False
        self._flush()
        try:
            self._journal.close()
        except OSError as error:  # Some exits may be known only here.
            logger.warning("cannot write the spool: %s", error)
            self._loop.call_later(SYNC_AFTER_S, self._idle.set)
            return False
        return True

    def _end_orphans(self) -> None:
        """Only a parent learns an exit code, so what a dead keeper started cannot be adopted."""
        attempts = {
            key: facts
            for key, facts in self._journal.attempts.items()
            if not any(map(is_final, facts))
        }
        starts = [
            fact for facts in attempts.values() for fact in facts if isinstance(fact, Started)
        ]
        sessions = [each.pid for each in starts if processes.began_at(each.pid, each.at_us)]
        for _ in range(3 * bool(attempts)):  # They may be forking.
            strays = processes.strays(list(map(self._mark, attempts)), sessions)
            processes.send(strays, signal.SIGKILL)
        error = "its node's keeper died, or the machine restarted"
        for key, facts in attempts.items():
            if facts and isinstance(facts[-1], Exited):
                fault = f"the epilog of job {key[0]} was cut short"
                self._publish(replace(facts[-1], clearing=False, fault=fault))
            else:
                self._publish(Exited(key, now_us(), lost=True, error=error))
        self._flush()

    def _mark(self, key: Key) -> str:
        return f"{key[0]}.{key[1]}.{key[2]}.{self._journal.spool_id}"

    def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._flush()
        if self._agent:
            self._agent.close()
        agent = self._agent = Link(reader, writer)
        journal = self._journal
        agent.send(
            Memory(journal.spool_id, self._yard.pens.kind, list(journal.attempts), journal.facts())
        )
        self._callers.cut_off()
        self._duties.create_task(self._follow(agent))

    async def _follow(self, agent: Link) -> None:
        async for message in agent.receive(Commands | Relayed | Reachable):
            if self._agent is not agent:
                break
            if isinstance(message, Commands):
                self._obey(message)
            elif isinstance(message, Relayed):
                try:
                    self._callers.hear(message)
                except Exception:  # Any user can send these, and this process has everyone's jobs.
                    logger.exception("a message of %s failed", message.user)
                await agent.drain()
            else:
                self._callers.is_reachable = message.value
        if self._agent is agent:
            self._agent = None
            self._callers.cut_off()
            self._idle.set()

    def _tell_agent(self, message: object) -> None:
        if self._agent:
            self._agent.send(message)

    def _obey(self, commands: Commands) -> None:
        yard, attempts = self._yard, self._attempts
        yard.settings = commands.settings or yard.settings
        fresh = [each for each in commands.allot if each.key not in self._journal.attempts]
        failure = self._note([Forgotten(commands.forget), Begun([each.key for each in fresh])])
        for allotment in fresh:
            allotment.fault = allotment.fault or failure
            attempts[allotment.key] = Attempt(allotment, self._mark(allotment.key), yard)
            self._duties.create_task(attempts[allotment.key].live())
            self._has_jobs.set()
        for keys, act in (
            (commands.proceed, Attempt.proceed),
            (commands.pause, Attempt.pause),
            (commands.resume, Attempt.resume),
        ):
            for attempt in filter(None, map(attempts.get, keys)):
                act(attempt)
        for launch in commands.steps:
            if launch.key in attempts:
                attempts[launch.key].add_step(launch)
        for key, number, target in commands.signal:
            if key in attempts:
                attempts[key].signal(number, target)
        for key, grace_s in (*commands.stop_within_s, *((key, None) for key in commands.stop)):
            if key in attempts:
                attempts[key].stop(grace_s)

    def _publish(self, fact: AnyFact) -> None:
        if not self._news:
            self._loop.call_soon(self._flush)
        self._news.append(fact)
        if is_final(fact):
            self._attempts.pop(fact.key, None)
            if not self._agent:
                self._idle.set()

    def _flush(self) -> None:
        if news := self._news:
            self._news = []
            self._note([fact for fact in news if not isinstance(fact, StepExited)])
            self._tell_agent(Report(news))
            self._sync_timer = self._sync_timer or self._loop.call_later(SYNC_AFTER_S, self._sync)

    def _note(self, notes: list[Note]) -> str:
        try:
            self._journal.note(notes)
        except OSError as error:
            logger.warning("cannot write the spool: %s", error)
            return f"the node cannot write its spool: {error.strerror}"
        return ""

    def _sync(self) -> None:
        """An exit that the controller has not yet taken must survive a power cut."""
        self._sync_timer = None
        try:
            self._journal.sync()
        except OSError:
            self._sync_timer = self._loop.call_later(SYNC_AFTER_S, self._sync)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._yard.flock.tidy()
            self._callers.tick(self._yard.settings.node_timeout_s)

    async def _sample(self) -> None:
        sampled_at = cost_s = 0.0
        while await self._has_jobs.wait():
            await asyncio.sleep(max(SAMPLE_CLOSELY_EVERY_S, cost_s / MEASURING_SHARE))
            attempts, cost_s = list(self._attempts.values()), 0
            if not attempts:
                self._has_jobs.clear()
            if time.monotonic() - sampled_at < SAMPLE_EVERY_S:
                attempts = [each for each in attempts if each.is_closely_watched]
            else:
                sampled_at = time.monotonic()
            if attempts:
                began, members = time.process_time(), self._yard.flock.members()
                for attempt in attempts:
                    attempt.measure(members)
                cost_s = min(time.process_time() - began, MEASURING_SHARE)


async def _main(home: Home, role: str, spool: Path, file_limit: int) -> None:
    if home.claim(role):
        sockets.raise_file_limit()
        pens = Pens(f"rota.{hashlib.sha256(bytes(spool)).hexdigest()[:12]}")
        await Keeper(Journal(spool / "journal"), pens, file_limit).run(str(spool / "keeper.sock"))


if __name__ == "__main__":
    logs.set_up(sys.argv[1])
    asyncio.run(_main(Home(), sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])))
