"""The log's tail, as the projector has read it, so that followers need no reader of their own."""

import threading
from collections import deque
from itertools import islice

from rota.events.types import Event
from rota.projections.projector import Batch

MAX_EVENTS = 20_000
MAX_BYTES = 8 * 2**20


class RecentEvents:
    def __init__(self) -> None:
        self._events: deque[tuple[Event, int]] = deque()
        self._bytes = self._last_seq = 0
        self._lock = threading.Lock()

    def extend(self, batch: Batch, last_seq: int) -> None:
        with self._lock:
            if last_seq - len(batch) != self._last_seq:  # The projector has begun again.
                self._events.clear()
                self._bytes = 0
            self._events += batch
            self._bytes += sum(size for _, size in batch)
            self._last_seq = last_seq
            while len(self._events) > MAX_EVENTS or self._bytes > MAX_BYTES:
                self._bytes -= self._events.popleft()[1]

    def after(self, seq: int, upto_seq: int) -> Batch | None:
        """None if it does not hold them all."""
        with self._lock:
            count = self._last_seq - seq
            if count > len(self._events) or self._last_seq < upto_seq:
                return None
            return list(islice(reversed(self._events), max(0, count)))[::-1]
