"""The system calls that start, find and signal a job's processes. Each job is one session."""

import os
import signal
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from rota.engine.agent.protocol import Spawn

MARK = b"ROTA_ATTEMPT"
"""In each job's environment, so that a keeper can find what an earlier one left running."""

_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


class CannotStart(Exception):
    pass


def spawn(order: Spawn, mark: bytes) -> int:
    """Changes this process's directory and umask for a moment, so it must have no other thread."""
    with ExitStack() as afterwards:
        afterwards.callback(os.umask, os.umask(order.umask))
        afterwards.callback(os.chdir, "/")
        try:
            os.chdir(order.directory)
        except OSError as error:
            raise CannotStart(f"cannot enter {order.directory}: {error.strerror}") from error
        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if order.append else os.O_TRUNC)
        stdout = _open(order.stdout, writing, "output", afterwards)
        same = order.stderr == order.stdout
        stderr = stdout if same else _open(order.stderr, writing, "error", afterwards)
        redirections = [(os.POSIX_SPAWN_DUP2, stdout, 1), (os.POSIX_SPAWN_DUP2, stderr, 2)]
        if order.stdin:  # Otherwise it inherits the keeper's, which is /dev/null.
            stdin = _open(order.stdin, os.O_RDONLY, "input", afterwards)
            redirections.append((os.POSIX_SPAWN_DUP2, stdin, 0))
        order.environment[MARK] = mark
        try:
            return os.posix_spawn(
                order.argv[0],
                order.argv,
                order.environment,
                file_actions=redirections,
                setsid=True,
                setsigdef=_RESET_SIGNALS,
            )
        except OSError as error:
            raise CannotStart(
                f"cannot run the script{_shebang(order)}: {error.strerror}"
            ) from error


def _open(path: str, flags: int, purpose: str, afterwards: ExitStack) -> int:
    try:
        # A named pipe with nobody at its other end must not hold up every job on the node.
        descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    except OSError as error:
        raise CannotStart(f"cannot open the {purpose} file {path}: {error.strerror}") from error
    afterwards.callback(os.close, descriptor)
    os.set_blocking(descriptor, True)
    return descriptor


def _shebang(order: Spawn) -> str:
    with suppress(OSError, IndexError), open(order.argv[0], "rb") as script:
        return f" with {script.readline(256)[2:].split()[0].decode(errors='replace')}"
    return ""


def _all_pids() -> Iterator[int]:
    return (int(name) for name in os.listdir("/proc") if name.isdigit())


def members(sessions: Collection[int]) -> dict[int, list[int]]:
    """The processes that each session still has, also those in a process group of their own."""
    found: dict[int, list[int]] = {}
    for pid in _all_pids() if sessions else ():
        try:
            if (session := os.getsid(pid)) in sessions:
                found.setdefault(session, []).append(pid)
        except OSError:
            continue
    return found


def send(pids: Collection[int], *signals: int) -> None:
    for number in signals:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, number)


def sessions_marked(marks: Collection[bytes]) -> set[int]:
    """Those with a process that carries one of these marks."""
    wanted = {MARK + b"=" + mark for mark in marks}
    sessions = set()
    for pid in _all_pids() if marks else ():
        with suppress(OSError):
            if wanted.intersection(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
                sessions.add(os.getsid(pid))
    return sessions


def _status(pid: int) -> list[bytes] | None:
    """The fields of its `stat`, from the third."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return None


def is_zombie(pid: int) -> bool:
    """False for one that has just gone, since it may have forked first."""
    return (status := _status(pid)) is not None and status[0] == b"Z"


def began_at(pid: int, at_us: int) -> bool:
    """Whether this pid is still the process that was spawned then."""
    if not (status := _status(pid)):
        return False
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - int(status[19]) / os.sysconf("SC_CLK_TCK")
    return abs(time.time() - age_s - at_us / 1e6) < 1
