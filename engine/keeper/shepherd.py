"""A shepherd: the parent of one program at a time, and the subreaper of all that it starts.

So whatever a job's processes do to leave their session, they stay below it, and it knows exactly
when the last has gone. It is forked from the keeper and used again, so a job costs no fork of
Python. It opens files as their user, and a file system that hangs holds up nobody else.
"""

import gc
import os
import resource
import shutil
import signal
import socket
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

import msgspec
from msgspec import Struct

from rota.engine.keeper import processes
from rota.engine.keeper.accounts import acting_as
from rota.engine.keeper.environment import compose
from rota.engine.keeper.protocol import Account, Program
from rota.engine.net.wire import LENGTH_BYTES, frame
from rota.engine.streams import FilePart
from rota.rlimits import PASSED_ON_LIMITS

READ_BYTES = 4 * 2**20
_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
_ORPHANED = signal.SIGRTMAX - 1
_IGNORED_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1)


class Message(Struct, array_like=True, tag=True, gc=False):
    pass


class Run(Message):
    program: Program
    account: Account
    user: str
    variables: dict[str, str]
    cores: Sequence[int]
    cgroup: str
    pipes: list[int] = []
    """Which standard streams the descriptors that come with this are for."""
    terminal: str = ""


class Read(Message):
    account: Account
    path: str
    offset: int


class Append(Message):
    account: Account
    path: str
    text: str


class Spawned(Message):
    pid: int
    error: str = ""
    is_missing: bool = False


class Ended(Message):
    """The program itself has. Others that it started remain."""

    status: int


class Empty(Message):
    status: int
    cpu_us: int = 0
    peak_bytes: int = 0


class _CannotStart(Exception):
    pass


def receive(channel: socket.socket, decoder: msgspec.msgpack.Decoder[Any]) -> tuple[Any, list[int]]:
    """Blocks. Raises EOFError."""
    flags = socket.MSG_WAITALL | socket.MSG_CMSG_CLOEXEC
    head, extras, *_ = channel.recvmsg(LENGTH_BYTES, socket.CMSG_SPACE(12), flags)
    size = int.from_bytes(head)
    body = channel.recv(size, socket.MSG_WAITALL)
    if not head or len(body) < size:
        raise EOFError
    return decoder.decode(body), [
        each for *_, data in extras for each in memoryview(data).cast("i")
    ]


def serve(channel: socket.socket, file_limit: int, home_cgroup: str) -> NoReturn:
    """In the child of a fork."""
    try:
        keeper = os.getppid()
        _leave_the_keeper(channel.fileno(), file_limit)
        shepherd = _Shepherd(channel, keeper, home_cgroup)
        decoder = msgspec.msgpack.Decoder(Run | Read | Append)
        while True:
            order, descriptors = receive(channel, decoder)
            if isinstance(order, Run):
                shepherd.tend(order, descriptors)
            else:
                channel.sendall(frame(_use_file(order)))
    finally:
        _end_all()


def _leave_the_keeper(channel: int, file_limit: int) -> None:
    """A path through /proc/self/fd must lead to nothing of the keeper's."""
    gc.disable()  # Collecting the keeper's objects would close descriptors that are ours by now.
    signal.set_wakeup_fd(-1)
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    os.closerange(3, channel)
    os.closerange(channel + 1, hard_limit)
    resource.setrlimit(resource.RLIMIT_NOFILE, (file_limit, hard_limit))
    for number in _IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(_ORPHANED, lambda *_: _end_all())
    processes.prctl(_PR_SET_NAME, b"rota-shepherd")
    processes.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _end_all() -> NoReturn:
    """Nobody is left to report an exit to."""
    try:
        census, me = processes.Census(), os.getpid()
        while True:
            os.waitpid(-1, os.WNOHANG)  # Raises once there is no child.
            if pids := census.below({me}).get(me):
                processes.send(pids, signal.SIGKILL)
                os.waitpid(-1, 0)
    finally:
        os._exit(0)


class _Shepherd:
    def __init__(self, channel: socket.socket, keeper: int, home_cgroup: str) -> None:
        self._channel, self._keeper, self._home_cgroup = channel, keeper, home_cgroup
        self._cores: Sequence[int] = ()
        self._ignored = [
            each.value for each in signal.Signals if signal.getsignal(each) is signal.SIG_IGN
        ]
        self._limits = {name: resource.getrlimit(each) for name, each in PASSED_ON_LIMITS.items()}

    def tend(self, order: Run, descriptors: list[int]) -> None:
        try:
            with ExitStack() as afterwards:
                for descriptor in descriptors:
                    afterwards.callback(os.close, descriptor)
                afterwards.enter_context(self._placed(order))
                afterwards.enter_context(acting_as(order.account))
                afterwards.enter_context(self._limited(order.program.limits))
                streams = dict(zip(order.pipes, descriptors, strict=True))
                pid = _spawn(order, streams, self._ignored, afterwards)
        except (_CannotStart, OSError, ValueError) as error:
            is_missing = isinstance(error.__cause__, FileNotFoundError)
            self._channel.sendall(frame(Spawned(0, _shortened(str(error)), is_missing)))
            return
        processes.prctl(_PR_SET_PDEATHSIG, _ORPHANED)  # A change of user clears it.
        if os.getppid() != self._keeper:
            _end_all()
        self._channel.sendall(frame(Spawned(pid)))
        self._channel.sendall(frame(self._reap(pid)))

    @contextmanager
    def _placed(self, order: Run) -> Iterator[None]:
        """A child begins where its parent is, so it has no moment outside."""
        try:
            if order.cgroup:
                processes.enter_cgroup(order.cgroup)
            if order.cores != self._cores or order.cgroup:  # A cpuset resets it.
                os.sched_setaffinity(0, order.cores)
                self._cores = order.cores
            yield
        finally:
            if order.cgroup:
                processes.enter_cgroup(self._home_cgroup)

    @contextmanager
    def _limited(self, wanted: dict[str, int]) -> Iterator[None]:
        """The user's soft limits, as far as this node's hard ones allow."""
        changed = [
            name for name, (soft, _) in self._limits.items() if wanted.get(name, soft) != soft
        ]
        try:
            for name in changed:
                hard = self._limits[name][1]
                soft = min(wanted[name], hard, key=lambda each: (each < 0, each))
                resource.setrlimit(PASSED_ON_LIMITS[name], (soft, hard))
            yield
        finally:
            for name in changed:
                resource.setrlimit(PASSED_ON_LIMITS[name], self._limits[name])

    def _reap(self, program: int) -> Empty:
        result, flags = Empty(0), 0
        with suppress(ChildProcessError):
            while True:
                pid, status, used = os.wait4(-1, flags)
                if not pid:
                    self._channel.sendall(frame(Ended(result.status)))
                    flags = 0
                    continue
                result.cpu_us += round((used.ru_utime + used.ru_stime) * 1e6)
                result.peak_bytes = max(result.peak_bytes, used.ru_maxrss * 1024)
                if pid == program:
                    result.status, flags = os.waitstatus_to_exitcode(status), os.WNOHANG
        # A child's mark begins at ours, so up to there it says nothing.
        if result.peak_bytes <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + 2**20:
            result.peak_bytes = 0
        return result


def _shortened(text: str) -> str:
    """A user's path can be of any length, and an event cannot."""
    return text if len(text) < 1000 else f"{text[:500]}...{text[-200:]}"


def _spawn(order: Run, streams: dict[int, int], ignored: list[int], afterwards: ExitStack) -> int:
    program = order.program
    os.umask(program.umask)
    afterwards.callback(os.chdir, "/")
    try:
        os.chdir(program.directory)
    except OSError as error:
        raise _CannotStart(f"cannot enter {program.directory}: {error.strerror}") from None
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if program.append else os.O_TRUNC)
    if program.stdout:
        streams[1] = _open(program.stdout, writing, "output", afterwards)
    if program.stderr:
        same = program.stderr == program.stdout
        streams[2] = streams[1] if same else _open(program.stderr, writing, "error", afterwards)
    if program.stdin:
        streams[0] = _open(program.stdin, os.O_RDONLY, "input", afterwards)
    actions: list[Any] = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in streams.items()]
    if order.terminal:  # The first that a session's leader opens becomes its controlling one.
        actions = [(os.POSIX_SPAWN_OPEN, 0, order.terminal, os.O_RDWR, 0)]
        actions += [(os.POSIX_SPAWN_DUP2, 0, 1), (os.POSIX_SPAWN_DUP2, 0, 2)]
    environment = compose(order.user, order.account, program.environment, order.variables)
    argv = program.arguments.split(b"\0")[:-1]
    path = (
        argv[0]
        if b"/" in argv[0]
        else shutil.which(argv[0], path=os.fsdecode(environment[b"PATH"]))
    )
    try:
        if path is None:
            raise FileNotFoundError(2, "it is not on the PATH")
        return os.posix_spawn(
            path, argv, environment, file_actions=actions, setsid=True, setsigdef=ignored
        )
    except OSError as error:
        raise _CannotStart(f"cannot run {_describe(path or argv[0])}: {error.strerror}") from error


def _open(path: str, flags: int, purpose: str, afterwards: ExitStack) -> int:
    try:
        # A named pipe with nobody at its other end must not keep the job from being stopped.
        descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    except OSError as error:
        raise _CannotStart(f"cannot open the {purpose} file {path}: {error.strerror}") from None
    afterwards.callback(os.close, descriptor)
    os.set_blocking(descriptor, True)
    return descriptor


def _describe(path: bytes) -> str:
    with suppress(OSError, IndexError), open(path, "rb", opener=_without_waiting) as file:
        if (line := file.readline(256)).startswith(b"#!"):
            return f"the script with {line[2:].split()[0].decode(errors='replace')}"
    return path.decode(errors="replace")


def _without_waiting(path: str | bytes, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)


def _use_file(order: Read | Append) -> FilePart:
    try:
        with acting_as(order.account):
            found = os.stat(order.path)
            if not stat.S_ISREG(found.st_mode):  # Reading a pipe or a device would take from it.
                return FilePart(b"", 0)
            if isinstance(order, Append):
                with open(order.path, "ab", opener=_without_waiting) as file:
                    file.write(order.text.encode())
            elif order.offset < found.st_size:  # Files in /proc have no size.
                with open(order.path, "rb", opener=_without_waiting) as file:
                    return FilePart(
                        os.pread(file.fileno(), READ_BYTES, order.offset), found.st_size
                    )
            return FilePart(b"", found.st_size)
    except OSError as error:
        return FilePart(b"", 0, str(error.strerror))
