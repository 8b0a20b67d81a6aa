"""What the passing of time does to jobs, reservations and tokens."""

import heapq
import itertools
from collections.abc import Iterator

from rota.engine.scheduler.calendar import next_window
from rota.engine.scheduler.vectors import NEVER
from rota.events import types as ev
from rota.events.model import DAY_US, SECOND_US, Ranges, WorkflowState
from rota.projections import ranges
from rota.projections.state import Job, State

MAX_ENDED_JOBS = 20_000
RETIRED_AT_ONCE = 2_000
RESUMABLE_FOR_US = 7 * DAY_US
MAX_ENDED_WORKFLOWS = 10_000
MAX_ENDED_STAGES = 1_000_000


class Alarms:
    """When to look at which job again."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._heap: list[tuple[int, int]] = []
        self._kept = 0

    @property
    def next_us(self) -> int:
        return self._heap[0][0] if self._heap else NEVER

    def set(self, at_us: int, job_id: int) -> None:
        heapq.heappush(self._heap, (at_us, job_id))
        if len(self._heap) > 1000 + 2 * self._kept:
            self._heap = sorted({each for each in self._heap if each[1] in self._state.jobs})
            self._kept = len(self._heap)

    def ringing(self, now_us: int) -> Iterator[Job]:
        while self.next_us <= now_us:
            job_ids: dict[int, None] = {}
            while self.next_us <= now_us:
                job_ids[heapq.heappop(self._heap)[1]] = None
            yield from filter(None, map(self._state.jobs.get, job_ids))


def due_retries(job: Job, now_us: int) -> Ranges:
    bounds: list[int] = []
    for task, at_us in (job.retry_at_us or {}).items():
        if at_us <= now_us:
            ranges.assign(bounds, task, task + 1, True)
    return tuple(bounds)


def retirements(state: State, now_us: int) -> list[ev.Event]:
    cutoff_us = now_us - state.cluster.config.jobs.keep_ended_s * SECOND_US
    excess = len(state.ended) - MAX_ENDED_JOBS
    job_ids = [
        job.id
        for _, job in itertools.takewhile(
            lambda each: each[0] < excess or (each[1].ended_us or 0) < cutoff_us,
            enumerate(state.ended.values()),
        )
    ]
    return [
        ev.JobsRetired(tuple(job_ids[at : at + RETIRED_AT_ONCE]))
        for at in range(0, len(job_ids), RETIRED_AT_ONCE)
    ]


def retired_workflows(state: State, now_us: int) -> list[ev.Event]:
    """One that has completed has nothing to resume, so its secrets go at once."""
    ended = [each for each in state.workflows.values() if each.ended_us is not None]
    events: list[ev.Event] = []
    kept = stages = 0
    for each in sorted(ended, key=lambda each: (each.ended_us, each.id), reverse=True):
        is_recent = (each.ended_us or 0) + RESUMABLE_FOR_US > now_us
        has_room = kept < MAX_ENDED_WORKFLOWS and stages + each.size <= MAX_ENDED_STAGES
        if each.state is not WorkflowState.COMPLETED and is_recent and has_room:
            kept, stages = kept + 1, stages + each.size
        else:
            events.append(ev.WorkflowRetired(each.id))
    return events[-RETIRED_AT_ONCE:]


def expired_reservations(state: State, now_us: int) -> list[ev.Event]:
    reservations = state.cluster.reservations.values()
    return [
        ev.ReservationDeleted(each.name) for each in reservations if not next_window(each, now_us)
    ]


def expired_tokens(state: State, now_us: int) -> list[ev.Event]:
    tokens = state.tokens.values()
    return [ev.TokenRevoked(each.id) for each in tokens if (each.expires_us or NEVER) <= now_us]
