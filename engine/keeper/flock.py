"""The keeper's side of its shepherds: it hands out idle ones, and signals what is below them."""

import asyncio
import os
import signal
import socket
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec

from rota.engine.keeper import processes, shepherd
from rota.engine.keeper.shepherd import Append, Empty, Ended, Read, Run, Spawned
from rota.engine.net.wire import frame
from rota.engine.streams import FilePart

IDLE_S = 10
SWEEP_EVERY_S = 0.05
_STUCK = struct.pack("ll", 2, 0)

_DECODER = msgspec.msgpack.Decoder(Spawned | Ended | Empty | FilePart)

Listener = Callable[[Spawned | Ended | Empty | FilePart | None], None]
"""None is the shepherd's death."""


class Tree:
    """One program, and all that it starts."""

    def __init__(self, mark: str, on_change: Callable[["Tree"], None]) -> None:
        self.shepherd = self.pid = self.cpu_us = self.peak_bytes = 0
        self.status: int | None = None
        """Negative for a signal."""
        self.error = ""
        self.is_missing = self.is_empty = False
        self.signals_owed: tuple[int, ...] = ()
        self._mark, self._on_change = mark, on_change

    def hear(self, message: Spawned | Ended | Empty | FilePart | None) -> None:
        if isinstance(message, Spawned) and message.pid:
            self.pid = message.pid
            processes.send([self.pid], *self.signals_owed)
        elif isinstance(message, Spawned):
            self.status, self.is_empty = 1, True
            self.error, self.is_missing = message.error, message.is_missing
        elif isinstance(message, Ended):
            self.status = message.status
        elif isinstance(message, Empty):
            self.status, self.is_empty = message.status, True
            self.cpu_us, self.peak_bytes = message.cpu_us, message.peak_bytes
        else:
            for _ in range(3):  # They may be forking.
                strays = processes.strays([self._mark], [self.pid] * bool(self.pid))
                processes.send(strays, signal.SIGKILL)
            self.is_empty = True
            if self.status is None:
                self.status, self.error = -signal.SIGKILL, "the process that watched it was killed"
        self._on_change(self)


class _Shepherd:
    def __init__(self, pid: int, channel: socket.socket) -> None:
        self.pid, self.channel = pid, channel
        self.listener: Listener | None = None
        self.idle_since = 0.0


class Flock:
    def __init__(self, file_limit: int, home_cgroup: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._arguments = (file_limit, home_cgroup)
        self._all: dict[int, _Shepherd] = {}
        self._idle: list[_Shepherd] = []
        self._dead: list[int] = []
        self._census = processes.Census()
        self._to_send: list[tuple[Tree, tuple[int, ...]]] = []
        self._doomed: set[Tree] = set()

    def run(self, tree: Tree, order: Run, descriptors: Sequence[int] = ()) -> None:
        try:
            tree.shepherd = self._order(order, tree.hear, descriptors)
        except OSError as error:
            self._loop.call_soon(
                tree.hear, Spawned(0, f"the node cannot start it: {error.strerror}")
            )

    def use_file(self, order: Read | Append, listener: Listener) -> None:
        try:
            self._order(order, listener, ())
        except OSError as error:
            listener(FilePart(b"", 0, str(error.strerror)))

    def _order(
        self, order: Run | Read | Append, listener: Listener, descriptors: Sequence[int]
    ) -> int:
        framed = frame(order)
        while True:
            is_new = not self._idle
            one = self._fork() if is_new else self._idle.pop()
            try:
                sent = socket.send_fds(one.channel, [framed], descriptors) if descriptors else 0
                one.channel.sendall(framed[sent:])
            except OSError:  # It was killed or stopped while it was idle.
                self._bury(one)
                if is_new:
                    raise
            else:
                one.listener = listener
                return one.pid

    def _fork(self) -> _Shepherd:
        ours, theirs = socket.socketpair()
        with theirs:
            if not (pid := os.fork()):
                shepherd.serve(theirs, *self._arguments)
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            ours.setsockopt(socket.SOL_SOCKET, option, _STUCK)
        one = self._all[pid] = _Shepherd(pid, ours)
        self._loop.add_reader(ours, self._hear, one)
        return one

    def _hear(self, one: _Shepherd) -> None:
        listener = one.listener
        try:
            message, _ = shepherd.receive(one.channel, _DECODER)
        except (EOFError, OSError):
            message = None
            self._bury(one)
        if isinstance(message, Empty | FilePart) or (
            isinstance(message, Spawned) and message.error
        ):
            one.listener, one.idle_since = None, time.monotonic()
            self._idle.append(one)
        if listener:
            listener(message)

    def _bury(self, one: _Shepherd) -> None:
        self._loop.remove_reader(one.channel)
        one.channel.close()
        processes.send([one.pid], signal.SIGKILL)
        del self._all[one.pid]
        self._dead.append(one.pid)
        with suppress(ValueError):
            self._idle.remove(one)

    def tidy(self) -> None:
        while self._idle and time.monotonic() - self._idle[0].idle_since > IDLE_S:
            self._bury(self._idle[0])
        self._dead = [pid for pid in self._dead if not os.waitpid(pid, os.WNOHANG)[0]]

    def members(self) -> dict[int, list[int]]:
        """By shepherd."""
        return self._census.below(self._all)

    def send(self, trees: Iterable[Tree], *signals: int) -> None:
        """To every process, soon: one census serves all that is asked for meanwhile."""
        was_idle = not self._to_send
        self._to_send += [(tree, signals) for tree in trees if not tree.is_empty]
        if was_idle and self._to_send:
            self._loop.call_soon(self._deliver)

    def kill(self, trees: Iterable[Tree]) -> None:
        """Again and again, until they are empty."""
        fresh = [tree for tree in trees if not tree.is_empty and tree not in self._doomed]
        if fresh and not self._doomed:
            self._loop.call_later(SWEEP_EVERY_S, self._sweep)
        self._doomed.update(fresh)
        self.send(fresh, signal.SIGKILL)

    def _sweep(self) -> None:
        self._doomed = {tree for tree in self._doomed if not tree.is_empty}
        for tree in self._doomed:  # Its user may have stopped the shepherd, or a file may hang it.
            is_hung = not tree.pid and tree.signals_owed.count(signal.SIGKILL) > 1 / SWEEP_EVERY_S
            processes.send(
                [tree.shepherd] * bool(tree.shepherd), signal.SIGKILL if is_hung else signal.SIGCONT
            )
        self.send(self._doomed, signal.SIGKILL)
        if self._doomed:
            self._loop.call_later(SWEEP_EVERY_S, self._sweep)

    def _deliver(self) -> None:
        to_send, self._to_send, members = self._to_send, [], self.members()
        for tree, signals in to_send:
            if not tree.pid:
                tree.signals_owed += signals
            elif not tree.is_empty:  # Or its shepherd may have another job by now.
                processes.send(members.get(tree.shepherd, ()), *signals)
