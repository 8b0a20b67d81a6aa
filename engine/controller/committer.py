"""Makes a batch durable, and fills in the payloads that its launches need."""

import time
from collections import OrderedDict

import msgspec

from rota.engine.core import Batch
from rota.events.codec import encode
from rota.events.log import Log, Writer
from rota.events.model import Payload, Scripts

CACHE_BYTES = 16 * 2**20
IDLE_APPEND_S = 600


class Committer:
    """Its one call blocks, and is made from one thread at a time."""

    def __init__(self, log: Log, writer: Writer, first_payloads: dict[int, bytes]) -> None:
        self._log, self._writer, self._first_payloads = log, writer, first_payloads
        self._cache: OrderedDict[int, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._appended_at = time.monotonic()

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._appended_at > IDLE_APPEND_S

    def commit(self, batch: Batch, last_seq: int) -> None:
        if batch.events or self.is_overdue:
            records = [encode(event) for event in batch.events]
            payloads, self._first_payloads = {**self._first_payloads, **batch.payloads}, {}
            self._writer.append(last_seq - len(records) + 1, records, payloads)
            self._appended_at = time.monotonic()
        briefs = [
            (batch.shared_scripts.get(job_id) or (job_id, None), brief)
            for orders in batch.orders.values()
            for job_id, brief in orders.briefs.items()
            if brief.payload is None
        ]
        self._remember(batch.payloads)
        if missing := {source for (source, _), _ in briefs if source not in self._cache}:
            self._remember(dict(self._log.read_payloads(missing)))
        opened: dict[int, Scripts] = {}
        for (source, slot), brief in briefs:
            if source not in self._cache:
                continue
            brief.payload = self._cache[source]
            self._cache.move_to_end(source)
            if slot is not None:
                if source not in opened:
                    opened[source] = msgspec.msgpack.decode(brief.payload, type=Scripts)
                shared = opened[source]
                own = Payload(shared.scripts[slot], b"", shared.environment, shared.limits)
                brief.payload = msgspec.msgpack.encode(own)
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1])

    def _remember(self, payloads: dict[int, bytes | None]) -> None:
        for job_id, payload in payloads.items():
            self._cached_bytes -= len(self._cache.pop(job_id, b""))
            if payload is not None:
                self._cache[job_id] = payload
                self._cached_bytes += len(payload)
