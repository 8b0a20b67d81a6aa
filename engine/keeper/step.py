"""One node's tasks of a step. The controller allows it, and its caller then brings the command."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from rota.engine.agent.protocol import StepLaunch
from rota.engine.keeper import pipes, processes
from rota.engine.keeper.containment import Cores, Gauge, Pen
from rota.engine.keeper.environment import file_path
from rota.engine.keeper.flock import Flock, Tree
from rota.engine.keeper.protocol import Allotment, Program
from rota.engine.keeper.session import Session
from rota.engine.keeper.shepherd import Run, Spawned
from rota.engine.keeper.stopwatch import Stopwatch
from rota.engine.streams import (
    Attach,
    Chunk,
    Command,
    FromCaller,
    Input,
    Kill,
    Output,
    Resize,
    TaskEnded,
)

MISSING_PROGRAM = 2
"""As srun's."""
OWN_KILL_WAIT_S = 5


class Berth(NamedTuple):
    """What a step has of its attempt."""

    allotment: Allotment
    variables: dict[str, str]
    seats: Cores
    """Positions in the pen's list of cores, which may change."""
    pen: Pen
    stopwatch: Stopwatch
    flock: Flock


class Step(Session):
    def __init__(self, launch: StepLaunch, berth: Berth, on_end: Callable[["Step"], str]) -> None:
        super().__init__(launch.user, berth.stopwatch)
        self._launch, self._berth, self._on_end = launch, berth, on_end
        (self._part,) = launch.step.parts
        self.number, self.exit_code = launch.step.number, 0
        self.gauge = Gauge(self._part.memory_mib)
        self.trees: list[Tree] = []
        self._running: set[Tree] = set()
        self._seats: list[int] = []
        self._sources: list[pipes.Source] = []
        self._sinks: list[pipes.Sink] = []
        self._ends: list[TaskEnded] = []
        self._terminal: pipes.Source | None = None
        self._inputs_given = 0
        self._is_stopping = self._is_flowing = False
        self._cause = ""

    def attach(self, message: Attach, channel: int, send: Callable[[Output], None]) -> None:
        super().attach(message, channel, send)
        if message.command and not (self.trees or self.is_done):
            for local_rank in range(self._part.tasks):
                self._start(message.command, local_rank)
            if limit_s := self._launch.step.time_limit_s:
                self._stopwatch.after(limit_s, self._time_out)
        self._regulate()

    def hear(self, message: FromCaller) -> None:
        super().hear(message)
        if (
            isinstance(message, Input)
            and message.number == self._inputs_taken + 1 > self._inputs_given
        ):
            self._inputs_given = message.number
            for sink in self._sinks:
                sink.feed(message.data)
            self._on_drained()
        elif isinstance(message, Kill) and not (
            self._is_stopping and message.signal == signal.SIGTERM
        ):
            self.signal(message.signal)
        elif isinstance(message, Resize) and self._terminal and self._terminal.is_open:
            pipes.resize(self._terminal.descriptor, message)
        self._regulate()

    def _start(self, command: Command, local_rank: int) -> None:
        allotment, launch = self._berth.allotment, self._launch
        assert allotment.account is not None
        rank = launch.first_rank + local_rank
        words = allotment.file_words | {"s": self.number, "t": rank, "n": launch.node_rank}
        words["J"] = f"{words['j']}.{self.number}"
        files = (command.stdin, command.stdout, command.stderr)
        program = Program(
            command.arguments, command.environment, command.directory, command.umask, command.limits
        )
        program.stdin, program.stdout, program.stderr = (
            file_path(each, command.directory, words) for each in files
        )
        program.append = allotment.append if command.append is None else command.append
        cores = self._berth.pen.cores
        if cpus := launch.step.cpus_per_task:
            self._seats += (seats := self._berth.seats.take(cpus))
            cores = [cores[seat] for seat in seats]
        variables = self._variables(local_rank) | {"PWD": command.directory}
        order = Run(program, allotment.account, self.user, variables, cores, self._berth.pen.cgroup)
        tree = Tree(variables[processes.MARK], partial(self._on_task, rank))
        self.trees.append(tree)
        self._running.add(tree)
        try:
            with ExitStack() as afterwards:
                descriptors = self._connect(order, command, rank)
                for descriptor in descriptors:
                    afterwards.callback(os.close, descriptor)
                self._berth.flock.run(tree, order, descriptors)
        except OSError as error:
            failure = Spawned(0, f"the node cannot start it: {error.strerror}")
            asyncio.get_running_loop().call_soon(tree.hear, failure)

    def _variables(self, local_rank: int) -> dict[str, str]:
        launch, devices = self._launch, self._part.gpu_devices
        variables = self._berth.variables | launch.variables
        variables |= {
            "SLURM_PROCID": str(launch.first_rank + local_rank),
            "SLURM_LOCALID": str(local_rank),
            "SLURM_NODEID": str(launch.node_rank),
        }
        if devices is not None:
            if each := launch.step.gpus_per_task:
                devices = devices[local_rank * each : (local_rank + 1) * each]
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, devices))
        return variables

    def _connect(self, order: Run, command: Command, rank: int) -> list[int]:
        """Returns the task's ends."""
        uid, program = order.account.uid, order.program
        if command.terminal and rank == 0:
            master, slave = os.openpty()
            os.fchown(slave, uid, -1)
            pipes.resize(master, command.terminal)
            self._terminal = self._listen(master, rank, 1)
            self._sinks.append(pipes.Sink(os.dup(master), self._on_drained))
            order.terminal, order.pipes = os.ttyname(slave), [0]
            return [slave]
        theirs = {}
        if not (program.stdin or command.terminal) and command.input_rank in (None, rank):
            theirs[0], ours = pipes.pipe_for(uid)
            self._sinks.append(pipes.Sink(ours, self._on_drained))
        for stream, path in ((1, program.stdout), (2, program.stderr)):
            if not path:
                ours, theirs[stream] = pipes.pipe_for(uid)
                self._listen(ours, rank, stream)
        order.pipes = list(theirs)
        return list(theirs.values())

    def _listen(self, descriptor: int, rank: int, stream: int) -> pipes.Source:
        def on_data(data: bytes) -> None:
            self._emit(Chunk(rank, stream, data))
            self._regulate()

        self._sources.append(source := pipes.Source(descriptor, on_data))
        return source

    def _regulate(self) -> None:
        """A task waits in its write while its caller is behind or away."""
        if self._is_flowing != self.has_room and self.trees:
            self._is_flowing = self.has_room
            for source in self._sources:
                source.flow(self._is_flowing)

    def _on_drained(self) -> None:
        if self._inputs_taken < self._inputs_given and not any(
            each.unwritten for each in self._sinks
        ):
            self._inputs_taken = self._inputs_given
            self._emit()

    def _on_task(self, rank: int, tree: Tree) -> None:
        if tree.status is not None and tree in self._running:
            self._running.remove(tree)
            exit_code = MISSING_PROGRAM if tree.is_missing else max(tree.status, 0)
            self._emit(TaskEnded(rank, exit_code, max(-tree.status, 0), tree.error))
            self.exit_code = max(
                self.exit_code, exit_code if tree.status >= 0 else 128 - tree.status
            )
            if not (self._running or self._is_stopping):
                self._berth.flock.kill(self.trees)
        if not self._running and all(each.is_empty for each in self.trees):
            self._end()

    def _end(self) -> None:
        for sink in self._sinks:
            sink.close()
        for source in self._sources:
            source.finish()
        self._berth.seats.weigh(self._seats, -1)
        for action in (self._time_out, self._kill):
            self._stopwatch.cancel(action)
        self.is_done = True
        self.finish(self._on_end(self) or self._cause)

    def measure(self, pids: list[int]) -> None:
        self.gauge.sample(pids)
        if self.gauge.is_exceeded:
            self.stop("the step ran out of memory", 0)

    def signal(self, number: int) -> None:
        """To each task itself. Those that it has started are its own business."""
        if number == signal.SIGKILL:
            self.stop("", 0)
            return
        for tree in self._running:
            if tree.pid:
                processes.send([tree.pid], number)
            else:
                tree.signals_owed += (number,)

    def stop(self, cause: str, grace_s: int | None) -> None:
        """Without a grace time, whoever asks also sends the KILL."""
        if self.is_done:
            return
        was_stopping, self._is_stopping, self._cause = self._is_stopping, True, self._cause or cause
        if not self.trees:
            self.exit_code = 1
            self._end()
        elif grace_s == 0:
            self._kill()
        elif not was_stopping:
            self._berth.flock.send(self.trees, signal.SIGCONT, signal.SIGTERM)
            if grace_s:
                self._stopwatch.after(grace_s, self._kill)

    def _kill(self) -> None:
        self._berth.flock.kill(self.trees)

    def _time_out(self) -> None:
        self.stop("the step reached its time limit", OWN_KILL_WAIT_S)

    def _abandon(self) -> None:
        super()._abandon()
        self.stop("its caller went away", OWN_KILL_WAIT_S)
        self._regulate()
