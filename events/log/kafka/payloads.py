"""Finds payloads in their compacted topic by job id."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from rota.events.log.kafka.brokers import BrokersPool
from rota.events.log.kafka.partition import Partition
from rota.events.log.kafka.topics import Topics

READ_AHEAD_BYTES = 2**18
READ_AHEAD_KEPT_S = 60.0  # Or a deleted payload could stay readable here for ever.


@dataclass(frozen=True, slots=True)
class Window:
    """Every payload of a range of job ids. Jobs tend to start in the order of their ids."""

    job_ids: range
    payloads: Mapping[bytes, bytes | None]
    next_offset: int
    expires_at: float


NO_WINDOW = Window(range(0), {}, 0, 0.0)


class PayloadFinder:
    def __init__(self, pool: BrokersPool, topics: Topics) -> None:
        self._pool = pool
        self._topics = topics
        self._window = NO_WINDOW

    def read(self, job_ids: Collection[int]) -> dict[int, bytes]:
        window = self._window if time.monotonic() < self._window.expires_at else NO_WINDOW
        found = {}
        for job_id in sorted(job_ids):
            if job_id not in window.job_ids:
                later = self._window_from(job_id, window)
                if later is None:
                    break
                window = self._window = later
            if (payload := window.payloads.get(b"%d" % job_id)) is not None:
                found[job_id] = payload
        return found

    def _window_from(self, job_id: int, previous: Window) -> Window | None:
        """None if no payload has this id or a higher one."""
        with self._pool.borrow() as brokers:
            partition = Partition(brokers, self._topics.payloads)
            span = partition.span(self._topics.controller_id)
            if job_id >= previous.job_ids.stop:
                span = range(max(span.start, previous.next_offset), span.stop)
            start = partition.bisect(job_id, span)
            run = next(partition.runs(range(start, span.stop), READ_AHEAD_BYTES), None)
            if run is None:
                return None
            return Window(
                job_ids=range(job_id, partition.rank(run.records[-1]) + 1),
                payloads={record.key: record.value for record in run.records},
                next_offset=run.next_offset,
                expires_at=time.monotonic() + READ_AHEAD_KEPT_S,
            )
