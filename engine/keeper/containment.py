"""Keeps a job to its cores and its memory: by cgroup v2, or else by affinity and by sampling."""

import logging
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rota.engine.keeper import processes
from rota.events.model import Containment

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEASURING_SHARE = 0.02
"""Of one core."""
_CONTROLLERS = "+cpuset +memory"

logger = logging.getLogger(__name__)


class Cores:
    """Hands out the least used. They are shared only if the node claims more CPUs than it has."""

    def __init__(self, cores: Iterable[int]) -> None:
        self.all = list(cores)
        self._load: Counter[int] = Counter()

    @classmethod
    def of_this_machine(cls) -> "Cores":
        """A core's threads come together, so that a job with two CPUs gets one whole core."""

        def place(cpu: int) -> tuple[int, ...]:
            topology = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
            with suppress(OSError):
                names = ("physical_package_id", "core_id")
                return (*(int((topology / name).read_text()) for name in names), cpu)
            return (0, cpu, cpu)

        return cls(sorted(os.sched_getaffinity(0), key=place))

    def take(self, count: int, among: Sequence[int] = (), had: Sequence[int] = ()) -> list[int]:
        pool = [core for core in self.all if core in among] or self.all
        chosen = sorted(dict.fromkeys([*had, *pool]), key=self._load.__getitem__)[:count]
        self.weigh(chosen, 1)
        return chosen

    def weigh(self, cores: Iterable[int], change: int) -> None:
        for core in cores:
            self._load[core] += change


class Gauge:
    """The memory of some processes, from samples."""

    def __init__(self, limit_mib: int) -> None:
        self.limit_bytes = limit_mib * 2**20
        self.peak_bytes = 0
        self.is_exceeded = False
        self._careful_at = 0.0

    def sample(self, pids: Sequence[int]) -> None:
        used = sum(map(processes.resident_bytes, pids))
        if used > self.peak_bytes and len(pids) > 1:
            # Forked workers share most of their pages, and must not die of counting them twice.
            if (began := time.monotonic()) < self._careful_at:
                return
            used = sum(map(processes.proportional_bytes, pids))
            self._careful_at = began + (time.monotonic() - began) / MEASURING_SHARE
        self.peak_bytes = max(self.peak_bytes, used)
        self.is_exceeded = 0 < self.limit_bytes < self.peak_bytes


class Pen(Gauge):
    """One attempt's, without cgroups."""

    cgroup = ""

    def __init__(self, cores: list[int], limit_mib: int) -> None:
        super().__init__(limit_mib)
        self.cores = cores

    def move(self, cores: list[int], pids: Iterable[int]) -> None:
        """A thread that is bound to some of the old cores gets their counterparts."""
        arriving = iter([core for core in cores if core not in self.cores])
        moves = {core: core if core in cores else next(arriving) for core in self.cores}
        bindings = processes.bindings(pids)
        self._confine(list(moves.values()))
        for thread, before in bindings.items():
            with suppress(OSError):
                os.sched_setaffinity(thread, [moves.get(core, core) for core in before])

    def _confine(self, cores: list[int]) -> None:
        self.cores = cores

    def kill(self) -> None:
        """Where the kernel can do so in one step."""

    def close(self, reaped_cpu_us: int) -> int:
        """Returns the CPU time."""
        return reaped_cpu_us


class _Cgroup(Pen):
    def __init__(self, path: Path, cores: list[int], limit_mib: int) -> None:
        super().__init__(cores, limit_mib)
        self.cgroup = str(path)
        path.mkdir(exist_ok=True)
        self._confine(cores)
        if limit_mib:
            self._write("memory.max", str(self.limit_bytes))
            self._write("memory.oom.group", "1")
            with suppress(FileNotFoundError):  # A kernel without swap.
                self._write("memory.swap.max", "0")

    def _confine(self, cores: list[int]) -> None:
        self._write("cpuset.cpus", ",".join(map(str, cores)))
        self.cores = cores

    def sample(self, pids: Sequence[int]) -> None:
        self.peak_bytes = max(self.peak_bytes, self._sum("memory.stat", "anon|shmem"))
        self.is_exceeded = self._sum("memory.events", "oom_kill") > 0

    def kill(self) -> None:
        with suppress(OSError):
            self._write("cgroup.kill", "1")

    def close(self, reaped_cpu_us: int) -> int:
        self.is_exceeded = self._sum("memory.events", "oom_kill") > 0
        if self.is_exceeded:
            self.peak_bytes = max(self.peak_bytes, self.limit_bytes)
        cpu_us = self._sum("cpu.stat", "usage_usec")
        with suppress(OSError):  # The next keeper tries again.
            os.rmdir(self.cgroup)
        return cpu_us

    def _write(self, name: str, text: str) -> None:
        with open(f"{self.cgroup}/{name}", "r+b", buffering=0) as file:
            file.write(text.encode())

    def _sum(self, name: str, keys: str) -> int:
        with suppress(OSError), open(f"{self.cgroup}/{name}") as file:
            return sum(map(int, re.findall(rf"^(?:{keys}) (\d+)", file.read(), re.M)))
        return 0


class Pens:
    def __init__(self, name: str) -> None:
        """Takes this process into a cgroup of that name, if root can have one with controllers."""
        self._base = CGROUP_ROOT / name
        self.home_cgroup = ""
        try:
            (CGROUP_ROOT / "cgroup.controllers").stat()
            (CGROUP_ROOT / "cgroup.subtree_control").write_text(_CONTROLLERS)
            (home := self._base / "keeper").mkdir(parents=True, exist_ok=True)
            (self._base / "cgroup.subtree_control").write_text(_CONTROLLERS)
            processes.enter_cgroup(str(home))
        except OSError as error:
            logger.info("jobs' memory is sampled, for want of cgroup v2: %s", error)
            return
        self.home_cgroup = str(home)
        for left_over in self._base.glob("job.*"):
            with suppress(OSError):
                (left_over / "cgroup.kill").write_text("1")
        self.tidy()

    @property
    def kind(self) -> Containment:
        return "cgroup" if self.home_cgroup else "sampled"

    def open(self, name: str, cores: list[int], limit_mib: int) -> Pen:
        if self.home_cgroup:
            return _Cgroup(self._base / f"job.{name}", cores, limit_mib)
        return Pen(cores, limit_mib)

    def tidy(self) -> None:
        """Only while there is no job."""
        for left_over in self._base.glob("job.*") if self.home_cgroup else ():
            with suppress(OSError):
                left_over.rmdir()
