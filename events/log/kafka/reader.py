"""Follows the events topic from any sequence number."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile

from rota.events.log.kafka.brokers import PATIENCE_S, Brokers, Unreachable
from rota.events.log.kafka.connection import Connection
from rota.events.log.kafka.partition import Partition, Run
from rota.events.log.kafka.topics import Topics

MAX_FETCH_WAIT_S = 5.0


class KafkaReader:
    """Connects on first use. During an outage, `poll` may overrun its timeout by some seconds."""

    def __init__(self, connection: Connection, topics: Topics, after_seq: int) -> None:
        self._brokers = Brokers(connection)
        self._events = Partition(self._brokers, topics.events)
        self._transactional_id = topics.controller_id
        self._skip_through_seq = after_seq
        self._offset: int | None = None

    def poll(self, timeout_s: float) -> list[bytes]:
        deadline = time.monotonic() + timeout_s
        while True:
            with suppress(Unreachable):
                offset = self._position(patience_s=min(timeout_s, PATIENCE_S))
                wait_s = min(max(0, deadline - time.monotonic()), MAX_FETCH_WAIT_S)
                if events := self._take(self._events.read(offset, wait_s=wait_s)):
                    return events
            if time.monotonic() >= deadline:
                return []

    def drain(self) -> Iterator[list[bytes]]:
        end = self._events.span(self._transactional_id).stop
        while (offset := self._position()) < end:
            if events := self._take(self._events.read(offset)):
                yield events

    def close(self) -> None:
        self._brokers.close()

    def _position(self, patience_s: float = PATIENCE_S) -> int:
        if self._offset is None:
            span = self._events.span(self._transactional_id, patience_s)
            seq = self._skip_through_seq
            self._offset = self._events.bisect(seq + 1, span) if seq else span.start
        return self._offset

    def _take(self, run: Run) -> list[bytes]:
        records = run.records
        # The reader may have asked to start beyond what was then the end.
        if seq := self._skip_through_seq:
            records = list(dropwhile(lambda record: self._events.rank(record) <= seq, records))
        if records:
            self._skip_through_seq = 0
        self._offset = run.next_offset
        return [record.value or b"" for record in records]
