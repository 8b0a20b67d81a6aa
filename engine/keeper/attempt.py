"""One node's part in one attempt: the prolog, the script and the steps, then the epilog."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from rota.engine import site_scripts
from rota.engine.agent.protocol import (
    AnyFact,
    Exited,
    Prepared,
    Settings,
    Started,
    StepExited,
    StepLaunch,
)
from rota.engine.keeper import processes
from rota.engine.keeper.containment import Cores, Pen, Pens
from rota.engine.keeper.flock import Flock, Tree
from rota.engine.keeper.protocol import Allotment
from rota.engine.keeper.session import Holder, Session
from rota.engine.keeper.shepherd import Append, Run
from rota.engine.keeper.step import Berth, Step
from rota.engine.keeper.stopwatch import Stopwatch
from rota.engine.streams import HOLDER, STOPPED

# The first node's limit decides. Elsewhere it only ends steps while the controller is away.
_OTHER_NODES_SLACK_S = 5
_SECOND_STOP_S = 0.05
_NOTE_WAIT_S = 2


@dataclass
class Yard:
    """What a keeper's attempts share."""

    flock: Flock
    pens: Pens
    cores: Cores
    settings: Settings
    publish: Callable[[AnyFact], None]
    sessions: dict[tuple[object, int], Session]


def now_us() -> int:
    return time.time_ns() // 1000


def _pids_of(trees: list[Tree], members: dict[int, list[int]]) -> list[int]:
    return [pid for tree in trees if not tree.is_empty for pid in members.get(tree.shepherd, ())]


class Attempt:
    def __init__(self, allotment: Allotment, mark: str, yard: Yard) -> None:
        self._allotment, self._mark, self._yard = allotment, mark, yard
        self._result = Exited(allotment.key, 0)
        self._changed = asyncio.Event()
        self._stopwatch = Stopwatch()
        self._may_proceed = not allotment.waits
        self._is_stopping = self._is_decided = self._is_over = False
        self._kill_timer: asyncio.TimerHandle | None = None
        self._prolog: asyncio.Task[str] | None = None
        self._berth: Berth | None = None
        self._pen: Pen | None = None
        self._script: Tree | None = None
        self._holder: Holder | None = None
        self._steps: dict[int, Step] = {}
        self._step_exits: dict[int, int] = {}
        self._early_steps: dict[int, StepLaunch] = {}

    async def live(self) -> None:
        allotment, result, scripts = self._allotment, self._result, self._yard.settings.scripts
        if allotment.fault:
            result.lost, result.error, result.fault = True, allotment.fault, allotment.fault
        elif allotment.error:
            result.exit_code, result.error = 1, allotment.error
        elif allotment.is_revoked:
            result.stopped = True
        else:
            if await self._prepare():
                await self._run()
            self._is_over, result.at_us = True, now_us()
            if scripts.epilog:
                self._yard.publish(replace(result, clearing=True))
                if failure := await self._site_script("epilog"):
                    result.fault = result.fault or f"the epilog of job {allotment.key[0]} {failure}"
        result.at_us = result.at_us or now_us()
        self._yard.publish(result)

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _prepare(self) -> bool:
        allotment, result = self._allotment, self._result
        if self._yard.settings.scripts.prolog:
            self._prolog = asyncio.create_task(self._site_script("prolog"))
            await asyncio.wait([self._prolog])
            if not self._prolog.cancelled() and (failure := self._prolog.result()):
                result.prolog_failed, result.stopped, result.exit_code = True, False, 1
                result.error = f"the prolog on {allotment.file_words['N']} {failure}"
                result.fault = f"the prolog of job {allotment.key[0]} {failure}"
                return False
        if allotment.waits:
            self._yard.publish(Prepared(allotment.key))
        await self._until(
            lambda: self._is_stopping or (self._may_proceed and not self._stopwatch.is_paused)
        )
        return not self._is_stopping

    async def _site_script(self, kind: str) -> str:
        allotment, scripts = self._allotment, self._yard.settings.scripts
        assert allotment.account is not None
        variables = allotment.variables | {
            "PWD": "/",
            "SLURM_JOB_UID": str(allotment.account.uid),
            "SLURM_JOB_GID": str(allotment.account.gid),
            "SLURM_SCRIPT_CONTEXT": f"{kind}_slurmd",
        }
        if kind == "epilog" and allotment.is_first:
            variables["SLURM_JOB_EXIT_CODE2"] = f"{self._result.exit_code}:{self._result.signal}"
        return await site_scripts.run(getattr(scripts, kind), variables, scripts.timeout_s)

    async def _run(self) -> None:
        allotment, result, yard = self._allotment, self._result, self._yard
        cores = yard.cores.take(allotment.cpus, allotment.allowed_cores)
        try:
            pen = self._pen = yard.pens.open(self._mark, cores, allotment.memory_mib)
        except OSError as error:
            result.lost, result.error = True, f"the node cannot make a cgroup: {error.strerror}"
            result.fault = result.error
            yard.cores.weigh(cores, -1)
            return
        variables = allotment.variables | {processes.MARK: self._mark}
        self._berth = Berth(
            allotment, variables, Cores(range(len(cores))), pen, self._stopwatch, yard.flock
        )
        self._begin(self._berth)
        await self._until(lambda: self._is_decided)
        if not self._is_stopping:  # What it left behind has no claim to a grace time.
            self._is_stopping = True
            self._kill()
        await self._until(lambda: not self._steps and (not self._script or self._script.is_empty))

        self._leave_cores()
        self._is_over = True
        self._stopwatch.pause()
        if self._kill_timer:
            self._kill_timer.cancel()
        self._account_for(self._script)
        result.cpu_us = pen.close(result.cpu_us)
        result.out_of_memory |= pen.is_exceeded
        result.peak_memory_mib = max(result.peak_memory_mib, -(-pen.peak_bytes // 2**20))
        was_cut_short = result.stopped or result.timed_out or result.out_of_memory
        if was_cut_short and not self._script:
            result.signal = signal.SIGKILL if result.out_of_memory else signal.SIGTERM
        elif was_cut_short:
            await self._tell_the_output()
        if self._holder:
            self._holder.finish(self._cause())

    async def _tell_the_output(self) -> None:
        """That is where people look first. The words are those that Slurm's users search for."""
        allotment, result, written = self._allotment, self._result, asyncio.Event()
        assert allotment.account is not None
        assert allotment.script is not None
        why = (
            " DUE TO MEMORY LIMIT"
            if result.out_of_memory
            else " DUE TO TIME LIMIT" * result.timed_out
        )
        words, now = allotment.file_words, time.strftime("%Y-%m-%dT%H:%M:%S")
        text = f"rota: error: *** JOB {words['j']} ON {words['N']} CANCELLED AT {now}{why} ***\n"
        note = Append(allotment.account, allotment.script.stderr, text)
        self._yard.flock.use_file(note, lambda _: written.set())
        with suppress(TimeoutError):
            await asyncio.wait_for(written.wait(), _NOTE_WAIT_S)

    def _begin(self, berth: Berth) -> None:
        allotment, yard = self._allotment, self._yard
        assert allotment.account is not None
        if allotment.script:
            self._script = Tree(self._mark, self._on_script)
            place = (berth.pen.cores, berth.pen.cgroup)
            order = Run(
                allotment.script, allotment.account, allotment.user, berth.variables, *place
            )
            yard.flock.run(self._script, order)
        elif allotment.is_first:
            self._holder = Holder(allotment.user, self._on_let_go, self._stopwatch)
            yard.sessions[allotment.key, HOLDER] = self._holder
            yard.publish(Started(allotment.key, now_us(), "", ""))
        if limit_s := allotment.time_limit_s:
            self._stopwatch.after(
                limit_s + _OTHER_NODES_SLACK_S * (not allotment.is_first), self._time_out
            )
            if allotment.warning:
                number, before_s, target = allotment.warning
                # Even when the limit is nearer than that, the script needs a moment to set a trap.
                delay_s = max(limit_s - before_s, min(1, limit_s / 2))
                self._stopwatch.after(delay_s, lambda: self.signal(number, target))
        while self._early_steps:
            self.add_step(self._early_steps.pop(min(self._early_steps)))

    def _on_script(self, script: Tree) -> None:
        allotment, result = self._allotment, self._result
        assert allotment.script is not None
        if script.status is None:
            files = (allotment.script.stdout, allotment.script.stderr)
            self._yard.publish(Started(allotment.key, now_us(), *files, script.pid))
            return
        result.exit_code, result.signal = max(script.status, 0), max(-script.status, 0)
        result.error, self._is_decided = result.error or script.error, True
        self._changed.set()

    def _on_let_go(self, exit_code: int | None) -> None:
        if exit_code is None:
            self._result.error = "the command that held it went away"
            self.stop()
        elif not self._is_stopping:
            self._result.exit_code, self._is_decided = exit_code, True
            self._changed.set()

    def _account_for(self, *trees: Tree | None) -> None:
        for tree in filter(None, trees):
            self._result.cpu_us += tree.cpu_us
            peak_mib = -(-tree.peak_bytes // 2**20)
            self._result.peak_memory_mib = max(self._result.peak_memory_mib, peak_mib)

    def _cause(self) -> str:
        result = self._result
        if result.out_of_memory or (self._pen and self._pen.is_exceeded):
            return "the job ran out of memory"
        if result.timed_out:
            return "the job reached its time limit"
        return STOPPED if result.stopped else "the job has ended"

    def add_step(self, launch: StepLaunch) -> None:
        key, number = self._allotment.key, launch.step.number
        if number in self._step_exits:  # The controller has not heard.
            self._yard.publish(StepExited(key, number, self._step_exits[number]))
        elif self._berth is None:
            self._early_steps[number] = launch
        elif number not in self._steps and not self._is_stopping:
            step = self._steps[number] = Step(launch, self._berth, self._on_step_end)
            self._yard.sessions[key, number] = step

    def _on_step_end(self, step: Step) -> str:
        """Returns why, if the job is the cause."""
        del self._steps[step.number]
        self._step_exits[step.number] = step.exit_code
        self._account_for(*step.trees)
        self._yard.publish(StepExited(self._allotment.key, step.number, step.exit_code))
        self._changed.set()
        if self._pen and self._pen.cgroup and step.exit_code:
            self.measure({})
        return self._cause() if self._is_stopping else ""

    @property
    def _trees(self) -> list[Tree]:
        of_steps = [tree for step in self._steps.values() for tree in step.trees]
        return [self._script, *of_steps] if self._script else of_steps

    @property
    def is_closely_watched(self) -> bool:
        """Whether a limit rests on the samples."""
        has_limit = self._pen is not None and self._pen.limit_bytes and not self._pen.cgroup
        return bool(has_limit) or any(step.gauge.limit_bytes for step in self._steps.values())

    def measure(self, members: dict[int, list[int]]) -> None:
        if self._pen is None or self._is_over:
            return
        self._pen.sample(_pids_of(self._trees, members))
        if self._pen.is_exceeded:
            self._result.out_of_memory = self._is_stopping = True
            self._is_decided |= not self._script
            self._kill()
        for step in list(self._steps.values()):
            if step.gauge.limit_bytes:
                step.measure(_pids_of(step.trees, members))

    def proceed(self) -> None:
        self._may_proceed = True
        self._changed.set()

    def signal(self, number: int, target: str) -> None:
        script = self._script
        if target in ("script", "all") and script and script.pid and script.status is None:
            processes.send([script.pid], number)
        for step in list(self._steps.values()):
            if target in ("steps", "all", str(step.number)):
                step.signal(number)

    def pause(self) -> None:
        if not (self._is_stopping or self._stopwatch.is_paused):
            self._leave_cores()
            self._stopwatch.pause()
            self._freeze()
            # A child may have been forked between the census and the signal.
            asyncio.get_running_loop().call_later(_SECOND_STOP_S, self._freeze)

    def _freeze(self) -> None:
        if self._stopwatch.is_paused:
            self._yard.flock.send(self._trees, signal.SIGSTOP)

    def resume(self) -> None:
        """On the cores that are free now: others may have begun on its own meanwhile."""
        if self._stopwatch.is_paused and not self._is_over:
            self._stopwatch.resume()
            if pen := self._pen:
                cores = self._yard.cores.take(
                    len(pen.cores), self._allotment.allowed_cores, pen.cores
                )
                if set(cores) != set(pen.cores):
                    pen.move(cores, _pids_of(self._trees, self._yard.flock.members()))
            self._yard.flock.send(self._trees, signal.SIGCONT)
            self._changed.set()

    def _leave_cores(self) -> None:
        if self._pen and not self._stopwatch.is_paused:
            self._yard.cores.weigh(self._pen.cores, -1)

    def _time_out(self) -> None:
        if self._allotment.is_first:
            self.stop(timed_out=True)
        else:
            for step in list(self._steps.values()):
                step.stop("the job reached its time limit", self._yard.settings.kill_wait_s)

    def stop(self, grace_s: int | None = None, timed_out: bool = False) -> None:
        """CONT and TERM, and KILL when the grace time is over. A later order may shorten that."""
        if self._is_over:
            return
        loop = asyncio.get_running_loop()
        kill_at = loop.time() + (self._yard.settings.kill_wait_s if grace_s is None else grace_s)
        if self._kill_timer is None or kill_at < self._kill_timer.when():
            if self._kill_timer:
                self._kill_timer.cancel()
            self._kill_timer = loop.call_at(kill_at, self._kill)
        if self._is_stopping:
            return
        self.resume()
        self._is_stopping = True
        if not self._is_decided:
            self._result.timed_out, self._result.stopped = timed_out, not timed_out
        self._is_decided |= not self._script
        self._yard.flock.send(
            [self._script] if self._script else [], signal.SIGCONT, signal.SIGTERM
        )
        for step in list(self._steps.values()):
            step.stop("", None)
        self._changed.set()

    def _kill(self) -> None:
        if self._prolog:
            self._prolog.cancel()
        if self._pen and not self._is_over and not all(tree.is_empty for tree in self._trees):
            self._pen.kill()
        self._yard.flock.kill([self._script] if self._script else [])
        for step in list(self._steps.values()):
            step.stop("", 0)
        self._changed.set()
