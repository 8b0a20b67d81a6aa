"""Decides which jobs run where more CPUs are allocated than there are.

Jobs of one partition take turns. One that was preempted by suspension stands aside until its CPUs
are free again. So does one that suspensions have pushed into dedicated time or an outage.
The order of the turns is not in the log: a new controller begins with those that waited longest.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rota.engine.scheduler.vectors import NEVER, members
from rota.events import types as ev
from rota.events.model import SECOND_US, JobState, SuspensionCause
from rota.projections.state import Run, State

if TYPE_CHECKING:
    from rota.engine.scheduler.scheduler import Indexes


class Slicer:
    def __init__(self, state: State) -> None:
        self._state = state
        self._places: dict[int, tuple[int, ...]] = {}
        self._turns = itertools.count()
        self._active_since_us: dict[int, int] = {}
        self._newcomers: dict[int, Run] = {}
        self._changed: set[str] = set()
        self._indexes: Indexes | None = None
        self._tick_us = self.next_change_us = NEVER

    @property
    def is_watching(self) -> bool:
        """Whether it has anything to follow up, whatever the configuration has become."""
        return bool(self._changed) or self.next_change_us < NEVER

    def note_run(self, run: Run) -> None:
        """It began, ended, or was told to."""
        task_id = run.task_id
        self._changed.update(share.node for share in run.shares)
        if run.ended_us is not None or run.stop_as:
            for record in (self._places, self._active_since_us, self._newcomers):
                record.pop(task_id, None)
        elif task_id not in self._places and run.state is JobState.RUNNING and not run.suspended_us:
            self._places[task_id] = (next(self._turns),)
            self._newcomers[task_id] = run

    def note_node(self, name: str) -> None:
        self._changed.add(name)

    def review(self, indexes: "Indexes", now_us: int) -> list[ev.AttemptEvent]:
        """Suspensions come before resumptions."""
        is_whole = indexes is not self._indexes or now_us >= self.next_change_us
        if not (is_whole or self._changed):
            return []
        self._indexes, site, capacity = indexes, indexes.site, indexes.capacity
        newcomers, self._newcomers = self._newcomers, {}
        changed, self._changed = site.among(self._changed), set()
        here = (run for node in members(changed) for run, _ in capacity.runs_on[node].values())
        runs = self._state.runs.values() if is_whole else {r.task_id: r for r in here}.values()
        slice_us = site.config.scheduler.time_slice_s * SECOND_US
        tick_us = now_us - now_us % slice_us if now_us >= self._tick_us else None

        seating = _Seating(self._state, indexes, now_us)
        movable = [
            run
            for run in runs
            if (run.suspension or run.suspended_us or run.task_id in newcomers)
            and seating.can_move(run)
        ]
        seating.set_aside(movable)
        seating.readmit(movable)
        for run in movable:
            if run.task_id in newcomers and seating.takes_turns(run) and not seating.cause(run):
                seating.causes[run.task_id] = "time_slice"
        waiting = [run for run in movable if seating.cause(run) == "time_slice"]
        if tick_us is not None:
            waiting += self._unseat(seating, waiting, tick_us - slice_us)
        seating.seat(sorted(waiting, key=self._place))
        for run in waiting:
            if not seating.cause(run) and (run.suspension or run.task_id in newcomers):
                is_turn = tick_us is not None and run.suspension
                self._active_since_us[run.task_id] = tick_us if tick_us and is_turn else now_us

        if is_whole:
            self._tick_us = NEVER
        if any(seating.cause(run) == "time_slice" for run in waiting):
            self._tick_us = now_us - now_us % slice_us + slice_us
        has_delays = indexes.preemption.crowds or capacity.suspended
        if not has_delays:
            self._places, self._active_since_us = {}, {}
        closure_us = indexes.hours.closures.next_change_us(now_us) if has_delays else NEVER
        self.next_change_us = min(self._tick_us, closure_us)
        return sorted(seating.events(), key=lambda event: isinstance(event, ev.JobResumed))

    def _unseat(self, seating: "_Seating", waiting: list[Run], slice_began_us: int) -> list[Run]:
        """The jobs that others wait for. Those that have had a whole slice go to the back."""
        active = sorted(seating.rivals_of(waiting), key=self._place)
        for run in active:
            seating.causes[run.task_id] = "time_slice"
            if self._active_since_us.get(run.task_id, run.allocated_us) <= slice_began_us:
                self._places[run.task_id] = (next(self._turns),)
        return active

    def _place(self, run: Run) -> tuple[int, ...]:
        since_us = run.suspension.since_us if run.suspension else NEVER
        return self._places.get(run.task_id) or (-1, since_us, run.task_id)


class _Seating:
    """One review's changes, before they are events."""

    def __init__(self, state: State, indexes: "Indexes", now_us: int) -> None:
        self._state, self._indexes, self._now_us = state, indexes, now_us
        self._site, self._capacity = indexes.site, indexes.capacity
        self.causes: dict[int, SuspensionCause | None] = {}

    def cause(self, run: Run) -> SuspensionCause | None:
        return self.causes.get(run.task_id, run.suspension.cause if run.suspension else None)

    def can_move(self, run: Run) -> bool:
        """An order would not reach a node that is away."""
        nodes = self._state.nodes
        return not (run.stop_as or run.configuring) and (
            run.started_us is None or all(nodes[s.node].away_since_us is None for s in run.shares)
        )

    def takes_turns(self, run: Run) -> bool:
        partition = self._site.partitions.get(run.partition)
        return partition is not None and partition.oversubscribe > 1

    def _is_shut_out(self, run: Run) -> bool:
        if not self._indexes.hours.bind:
            return False
        partition = self._site.partitions.get(run.partition)
        is_dedicated = partition is not None and partition.role == "dedicated"
        nodes = self._site.among(share.node for share in run.shares)
        closures = self._indexes.hours.closures
        return closures.opening(is_dedicated, nodes, self._now_us, 0).nodes != nodes

    def set_aside(self, runs: list[Run]) -> None:
        for run in runs:
            if self.cause(run) != "preemption" and self._is_shut_out(run):
                self.causes[run.task_id] = "calendar"

    def readmit(self, runs: list[Run]) -> None:
        """Each job that stands aside returns when its partition could place it where it is."""
        aside = [run for run in runs if self.cause(run) in ("preemption", "calendar")]
        for run in sorted(aside, key=self._seniority):
            if not self._is_shut_out(run) and all(
                self._fits(node, need, self._room_to_return(node, run))
                for node, need in self._needs(run)
            ):
                self.causes[run.task_id] = "time_slice"

    def _seniority(self, run: Run) -> tuple[int, int, int]:
        partition, qos = self._site.partitions.get(run.partition), self._site.qos.get(run.qos)
        level = self._indexes.preemption.level(partition, qos) if partition and qos else 0
        return -level, run.allocated_us, run.task_id

    def _room_to_return(self, node: int, run: Run) -> int:
        there = (other for other, _ in self._capacity.runs_on[node].values())
        aside = {r.task_id: True for r in there if self.cause(r) in ("preemption", "calendar")}
        return self._capacity.room_among(node, aside, run.partition * self.takes_turns(run))

    def rivals_of(self, waiting: Iterable[Run]) -> list[Run]:
        wanted = {(node, run.partition) for run in waiting for node, _ in self._needs(run)}
        there = {
            other.task_id: other
            for node, partition in wanted
            for other, _ in self._capacity.runs_on[node].values()
            if other.partition == partition
        }
        return [run for run in there.values() if not self.cause(run) and self.can_move(run)]

    def seat(self, waiting: list[Run]) -> None:
        for run in waiting:
            if all(self._fits(node, need, self._idle(node)) for node, need in self._needs(run)):
                self.causes[run.task_id] = None

    def _idle(self, node: int) -> int:
        there = (other for other, _ in self._capacity.runs_on[node].values())
        return self._capacity.room_among(node, {r.task_id: True for r in there if self.cause(r)})

    def _needs(self, run: Run) -> Iterator[tuple[int, int]]:
        for share in run.held_shares:
            node = self._site.numbers[share.node]
            yield node, self._capacity.runs_on[node][run.task_id][1] & self._site.cpu_mask

    def _fits(self, node: int, need: int, room: int) -> bool:
        space = self._site.space
        return space.fits(
            room, space.lesser(need, self._site.capacity[node])
        )  # It may have shrunk.

    def events(self) -> Iterator[ev.AttemptEvent]:
        for task_id, cause in sorted(self.causes.items()):
            run = self._state.runs[task_id]
            attempt = (run.job_id, run.task, run.index, run.attempt)
            if cause != (run.suspension and run.suspension.cause):
                yield ev.JobSuspended(*attempt, cause) if cause else ev.JobResumed(*attempt)
