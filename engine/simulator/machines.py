"""Pretend nodes. Only they know the true run times, where no policy can see them."""

import heapq
from collections import defaultdict
from dataclasses import dataclass

from rota.engine.agent.protocol import AnyFact, Exited, Key, Orders, Started
from rota.engine.scheduler.vectors import NEVER
from rota.events.model import SECOND_US

Reports = dict[str, list[AnyFact]]


@dataclass(slots=True)
class _Process:
    node: str
    end_us: int
    paused_us: int | None = None
    is_doomed: bool = False


class Machines:
    """A job that is preempted takes all of its grace time."""

    def __init__(self) -> None:
        self.runtimes_s: dict[int, int] = {}
        """By job id."""
        self._processes: dict[Key, _Process] = {}
        self._ends: list[tuple[int, Key]] = []

    @property
    def next_end_us(self) -> int:
        while self._ends:
            end_us, key = self._ends[0]
            process = self._processes.get(key)
            if process and process.end_us == end_us and process.paused_us is None:
                return end_us
            heapq.heappop(self._ends)
        return NEVER

    def ends(self, now_us: int) -> Reports:
        reports: Reports = defaultdict(list)
        while self.next_end_us <= now_us:
            key = heapq.heappop(self._ends)[1]
            process = self._processes.pop(key)
            reports[process.node].append(Exited(key, now_us, stopped=process.is_doomed))
        return reports

    def obey(self, node: str, orders: Orders, now_us: int) -> list[AnyFact]:
        facts: list[AnyFact] = []
        for launch in orders.launch:
            if launch.node_rank == 0:
                self._processes[launch.key] = _Process(node, 0)
                self._end_at(launch.key, now_us + self.runtimes_s[launch.key[0]] * SECOND_US)
                facts.append(Started(launch.key, now_us, "", ""))
        for key in orders.pause:
            if (process := self._script(node, key)) and process.paused_us is None:
                process.paused_us = now_us
        for key in orders.resume:
            if (process := self._script(node, key)) and process.paused_us is not None:
                self._end_at(key, process.end_us + now_us - process.paused_us)
        for key, grace_s in orders.stop_within_s:
            if process := self._script(node, key):
                process.is_doomed = True
                self._end_at(key, max(now_us, min(process.end_us, now_us + grace_s * SECOND_US)))
        # Only a job's other nodes are told to stop, once its script has ended.
        return facts + [Exited(key, now_us, stopped=True) for key in orders.stop]

    def _script(self, node: str, key: Key) -> _Process | None:
        process = self._processes.get(key)
        return process if process and process.node == node else None

    def _end_at(self, key: Key, end_us: int) -> None:
        process = self._processes[key]
        process.end_us, process.paused_us = end_us, None
        heapq.heappush(self._ends, (end_us, key))
