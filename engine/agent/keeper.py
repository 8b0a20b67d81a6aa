"""The parent of a node's jobs: it spawns them, enforces their time limits and spools their exits.

It outlives the agent and the controller, and leaves when it has neither an agent nor a job.
"""

import asyncio
import ctypes
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rota import logs, sockets
from rota.engine.agent import processes
from rota.engine.agent.journal import Begun, Forgotten, Journal, Note
from rota.engine.agent.protocol import Commands, Exited, Key, Report, Spawn, Started
from rota.engine.wire import Link
from rota.home import Home

FIRST_AGENT_WAIT_S = 10
SYNC_AFTER_S = 1
SWEEP_EVERY_S = 0.05
_PR_SET_CHILD_SUBREAPER = 36

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Job:
    key: Key
    pid: int
    timers: list[asyncio.TimerHandle] = field(default_factory=list)
    stopping: bool = False
    timed_out: bool = False
    cut_short: bool = False
    """Its script was still running when it was told to stop."""
    in_grace: bool = False
    """Between TERM and KILL, what is left of the job may finish in its own time."""
    status: int | None = None


class Keeper:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._loop = asyncio.get_running_loop()
        self._agent: Link | None = None
        self._kill_wait_s = 0
        self._by_key: dict[Key, _Job] = {}
        self._by_pid: dict[int, _Job] = {}
        self._exited: dict[int, _Job] = {}
        """Their script has ended. They are over when the rest of their session has too."""
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._sync_timer: asyncio.TimerHandle | None = None
        self._idle = asyncio.Event()

    async def run(self, socket_path: str) -> None:
        self._end_orphans()
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)
        self._loop.call_later(FIRST_AGENT_WAIT_S, self._leave_if_idle)
        server = await asyncio.start_unix_server(self._serve, sock=sockets.listen(socket_path))
        while await self._idle.wait() and not self._can_leave():
            self._idle.clear()
        server.close()

    def _can_leave(self) -> bool:
        if self._agent or self._by_key:
            return False
        try:
            self._journal.close()
        except OSError as error:  # Some exits may be known only here.
            logger.warning("cannot write the spool: %s", error)
            self._loop.call_later(SYNC_AFTER_S, self._leave_if_idle)
            return False
        return True

    def _end_orphans(self) -> None:
        """Only a parent learns an exit code, so what a dead keeper started cannot be adopted."""
        attempts = self._journal.attempts
        keys = [
            key for key in attempts if not any(isinstance(fact, Exited) for fact in attempts[key])
        ]
        starts = [fact for key in keys for fact in attempts[key] if isinstance(fact, Started)]
        sessions = processes.sessions_marked([self._mark(key) for key in keys])
        sessions |= {each.pid for each in starts if processes.began_at(each.pid, each.at_us)}
        for _ in range(3):  # They may be forking.
            for pids in processes.members(sessions).values():
                processes.send(pids, signal.SIGKILL)
        error = "its node's keeper died, or the machine restarted"
        self._publish([Exited(key, _now_us(), lost=True, error=error) for key in keys])

    def _mark(self, key: Key) -> bytes:
        return b"%b.%d.%d.%d" % (self._journal.spool_id.encode(), *key)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._agent:
            self._agent.close()
        agent = self._agent = Link(reader, writer)
        agent.send(Report(self._journal.facts(), self._journal.spool_id))
        async for commands in agent.receive(Commands):
            if self._agent is agent:
                self._obey(commands)
        if self._agent is agent:
            self._agent = None
            self._leave_if_idle()

    def _leave_if_idle(self) -> None:
        self._idle.set()

    def _obey(self, commands: Commands) -> None:
        self._kill_wait_s = commands.kill_wait_s
        orders = [order for order in commands.spawn if order.key not in self._journal.attempts]
        failure = self._note([Forgotten(commands.forget), Begun([order.key for order in orders])])
        self._publish([self._start(order, failure) for order in orders])
        self._stop([self._by_key[key] for key in commands.stop if key in self._by_key])

    def _start(self, order: Spawn, failure: str) -> Started | Exited:
        at_us = _now_us()
        try:
            if order.error or failure:
                raise processes.CannotStart(order.error or failure)
            job = _Job(order.key, processes.spawn(order, self._mark(order.key)))
        except processes.CannotStart as error:
            return Exited(order.key, at_us, exit_code=1, error=str(error))
        self._by_key[job.key] = self._by_pid[job.pid] = job
        if order.time_limit_s:
            job.timers.append(self._loop.call_later(order.time_limit_s, self._time_out, job))
            if order.warn_signal:
                # Even when the limit is nearer than that, the script needs a moment to set a trap.
                delay_s = max(
                    order.time_limit_s - order.warn_before_s, min(1, order.time_limit_s / 2)
                )
                job.timers.append(
                    self._loop.call_later(delay_s, self._warn, job, order.warn_signal)
                )
        return Started(job.key, at_us, order.stdout, order.stderr, job.pid)

    def _warn(self, job: _Job, number: int) -> None:
        if job.status is None:
            processes.send([job.pid], number)

    def _time_out(self, job: _Job) -> None:
        job.timed_out = not job.stopping
        self._stop([job])

    def _stop(self, jobs: list[_Job]) -> None:
        jobs = [job for job in jobs if not job.stopping]
        sessions = processes.members({job.pid for job in jobs})
        for job in jobs:
            job.stopping = job.in_grace = True
            job.cut_short = job.status is None
            job.timers.append(self._loop.call_later(self._kill_wait_s, self._kill, job))
            processes.send(sessions.get(job.pid, ()), signal.SIGCONT, signal.SIGTERM)

    def _kill(self, job: _Job) -> None:
        job.in_grace = False
        processes.send(processes.members({job.pid}).get(job.pid, ()), signal.SIGKILL)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if job := self._by_pid.pop(reaped[0], None):
                    job.status = os.waitstatus_to_exitcode(reaped[1])
                    self._exited[job.pid] = job
        if self._exited:
            self._sweep()

    def _sweep(self) -> None:
        """A job's end is reported only when nothing of it can still write to its output."""
        sessions = processes.members(self._exited)
        facts: list[Started | Exited] = []
        for job in list(self._exited.values()):
            rest = sessions.get(job.pid, ())
            # A zombie whose parent has left the session might never be reaped.
            is_over = all(map(processes.is_zombie, rest))
            if is_over or not job.in_grace:
                processes.send(rest, signal.SIGKILL)
            if is_over:
                facts.append(self._finish(job))
        self._publish(facts)
        if self._sweep_timer:
            self._sweep_timer.cancel()
        if self._exited:
            self._sweep_timer = self._loop.call_later(SWEEP_EVERY_S, self._sweep)
        if not self._agent:
            self._leave_if_idle()

    def _finish(self, job: _Job) -> Exited:
        del self._exited[job.pid], self._by_key[job.key]
        for timer in job.timers:
            timer.cancel()
        status = job.status or 0
        cause = (job.cut_short and job.timed_out, job.cut_short and not job.timed_out)
        return Exited(job.key, _now_us(), max(status, 0), max(-status, 0), *cause)

    def _publish(self, facts: list[Started | Exited]) -> None:
        if facts:
            self._note(list(facts))
            if self._agent:
                self._agent.send(Report(facts))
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
        with suppress(OSError):
            self._journal.sync()


def _now_us() -> int:
    return time.time_ns() // 1000


async def _main(home: Home, role: str, spool: Path) -> None:
    if home.claim(role):
        # Orphans of jobs come to us, not to an init that may never reap them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        await Keeper(Journal(spool / "journal")).run(str(spool / "keeper.sock"))


if __name__ == "__main__":
    logs.set_up(sys.argv[1])
    asyncio.run(_main(Home(), sys.argv[1], Path(sys.argv[2])))
