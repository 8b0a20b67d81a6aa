"""Finds, measures and signals processes, through /proc."""

import ctypes
import os
import re
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

MARK = "ROTA_ATTEMPT"
"""In each job's environment, to find what is left of it when its shepherd has been killed."""

_SIZES = slice(20, 22)
"""Virtual and resident, in `stat`."""
_RESIDENT = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+)", re.M)
_PROPORTIONAL = re.compile(rb"^Pss_(?:Anon|Shmem):\s*(\d+)", re.M)


_libc = ctypes.CDLL(None)


def prctl(option: int, value: int | bytes) -> None:
    _libc.prctl(option, value, 0, 0, 0)


def _read(pid: int, name: str) -> bytes:
    """Empty for a process that has gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _status(pid: int) -> list[bytes]:
    """The fields of its `stat`, from the third."""
    return _read(pid, "stat").rpartition(b")")[2].split()


class Census:
    """Which shepherd each process is below. That never changes, so each is looked at once."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], int] = {}
        """By pid and inode, since a pid is used again. 0 for none."""

    def below(self, shepherds: Collection[int]) -> dict[int, list[int]]:
        """`shepherds` must be all that there are."""
        with os.scandir("/proc") as entries:
            inodes = {int(each.name): each.inode() for each in entries if each.name.isdigit()}
        known = self._known = {
            key: self._known[key] for key in inodes.items() if key in self._known
        }
        found: dict[int, list[int]] = {}
        for pid in inodes:
            line: list[tuple[int, int]] = []
            at, shepherd = pid, None
            while shepherd is None and len(line) <= len(inodes):
                key = (at, inodes.get(at, 0))
                shepherd = at if at in shepherds else 0 if at <= 1 else known.get(key)
                if shepherd is None:
                    if not (status := _status(at)):
                        break  # An ancestor has just gone. The next census finds the new parent.
                    line.append(key)
                    at = int(status[1])
            if shepherd is not None:
                known |= dict.fromkeys(line, shepherd)
                if shepherd not in (0, pid):
                    found.setdefault(shepherd, []).append(pid)
        return found


def send(pids: Collection[int], *signals: int) -> None:
    for number in signals:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, number)


def resident_bytes(pid: int) -> int:
    """Without the pages of files, which the kernel can drop."""
    return 1024 * sum(map(int, _RESIDENT.findall(_read(pid, "status"))))


def proportional_bytes(pid: int) -> int:
    """Likewise, with each shared page split among those who share it. It is slow to read."""
    own = _status(pid)
    if own and own[_SIZES] == _status(int(own[1]))[_SIZES]:
        return 0  # Between vfork and exec it has its parent's memory, and would count it again.
    sizes = _PROPORTIONAL.findall(_read(pid, "smaps_rollup"))
    return 1024 * sum(map(int, sizes)) if sizes else resident_bytes(pid)


def bindings(pids: Iterable[int]) -> dict[int, set[int]]:
    """The cores that each of their threads may use."""
    found = {}
    for pid in pids:
        with suppress(OSError):
            for thread in map(int, os.listdir(f"/proc/{pid}/task")):
                found[thread] = os.sched_getaffinity(thread)
    return found


def enter_cgroup(path: str) -> None:
    with open(f"{path}/cgroup.procs", "wb", buffering=0) as file:
        file.write(b"0")


def strays(marks: Collection[str], sessions: Collection[int]) -> list[int]:
    """Those in one of these sessions, or in one where a process has one of these marks."""
    wanted = {f"{MARK}={mark}".encode() for mark in marks}
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    session_of = {pid: int(status[3]) for pid in pids if (status := _status(pid))}
    marked = (pid for pid in session_of if wanted.intersection(_read(pid, "environ").split(b"\0")))
    guilty = {*sessions, *map(session_of.__getitem__, marked)}
    return [pid for pid, session in session_of.items() if session in guilty]


def began_at(pid: int, at_us: int) -> bool:
    """Whether this pid is still the process that was spawned then."""
    if not (status := _status(pid)):
        return False
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - int(status[19]) / os.sysconf("SC_CLK_TCK")
    return abs(time.time() - age_s - at_us / 1e6) < 1
