"""One Kafka partition as committed records at offsets, and how to find one by its number.

Offsets have gaps: commit markers, aborted transactions and compacted records all take some.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from kafka import errors
from kafka.protocol.admin import DeleteRecordsRequest, DescribeTransactionsRequest
from kafka.protocol.consumer import FetchRequest, IsolationLevel, ListOffsetsRequest, OffsetSpec
from kafka.protocol.metadata import CoordinatorType
from kafka.protocol.producer import ProduceRequest
from kafka.record.default_records import DefaultRecord as Record
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from rota.events.log import LogError
from rota.events.log.kafka.brokers import PATIENCE_S, REQUEST_TIMEOUT_S, Brokers, check
from rota.events.log.kafka.topics import Topic

RUN_BYTES = 2**19
PROBE_BYTES = 2**13
TIMEOUT_MS = int(REQUEST_TIMEOUT_S * 1000)

# A record of a payload's deletion is out of order by its key, so this header places it instead.
RANK_HEADER = "after"


class OffsetGone(LogError):
    """The partition does not have the offset, or no longer."""


class UnreadableRecords(LogError):
    """The rest of a batch, from a record that the driver cannot parse."""

    def __init__(self, before: list[Record], offsets: range) -> None:
        super().__init__(
            f"the record at offset {offsets.start}, and so the rest of its batch, cannot be parsed:"
            " is a header's name not UTF-8?"
        )
        self.before, self.offsets = before, offsets


@dataclass(frozen=True, slots=True)
class Run:
    records: list[Record]
    next_offset: int


class Partition:
    def __init__(self, brokers: Brokers, topic: Topic, index: int = 0) -> None:
        self._brokers = brokers
        self._topic = topic
        self._index = index

    def span(self, transactional_id: str | None = None, patience_s: float = PATIENCE_S) -> range:
        """Offsets that cover everything committed so far, and no transaction still open."""

        def attempt() -> range:
            self.leader(refresh=True)
            start = self._offset(OffsetSpec.EARLIEST)
            written = self._offset(OffsetSpec.LATEST, IsolationLevel.READ_UNCOMMITTED)
            end = self._offset(OffsetSpec.LATEST)
            if end < written:
                # Kafka acknowledges a commit before it shows the records. It lets the writer begin
                # again only after that, so an open transaction hides nothing that was committed.
                if not (transactional_id and self._is_in_transaction(transactional_id)):
                    raise errors.ConcurrentTransactionsError(self._topic.name)
                end = self._offset(OffsetSpec.LATEST)
            return range(start, end)

        return self._brokers.retry(attempt, patience_s)

    def bounds(self) -> range:
        """The offsets that it has, committed or not."""
        end = partial(self._offset, OffsetSpec.LATEST, IsolationLevel.READ_UNCOMMITTED)
        return self._brokers.retry(lambda: range(self._offset(OffsetSpec.EARLIEST), end()))

    def read(self, offset: int, max_bytes: int = RUN_BYTES, wait_s: float | None = None) -> Run:
        """Records from `offset` on. At the end of the partition, waits up to `wait_s` for one."""
        run = self._fetch(offset, max_bytes, wait_s)
        return Run([record for record in run.records if record.offset >= offset], run.next_offset)

    def runs(self, offsets: range, max_bytes: int = RUN_BYTES) -> Iterator[Run]:
        """The runs that have records, from the start of `offsets` to at least its end."""
        offset = offsets.start
        while offset < offsets.stop:
            run = self.read(offset, max_bytes)
            offset = run.next_offset
            if run.records:
                yield run

    def bisect(self, wanted: int, offsets: range) -> int:
        """The offset that divides the records ranked below `wanted` from the rest."""
        low, high = offsets.start, offsets.stop
        while low < high:
            middle = (low + high) // 2
            run = Run([], middle)
            while not run.records and run.next_offset < high:
                run = self._fetch(run.next_offset, PROBE_BYTES)
            if not run.records or self.rank(run.records[0]) >= wanted:
                high = middle
            elif self.rank(run.records[-1]) < wanted:
                low = run.next_offset
            else:
                return int(next(r.offset for r in run.records if self.rank(r) >= wanted))
        return low

    def last_record(self, offsets: range) -> Record | None:
        stop, step = offsets.stop, 16
        while stop > offsets.start:
            start = max(stop - step, offsets.start)
            last = None
            for run in self.runs(range(start, stop)):
                last = run.records[-1]
            if last is not None:
                return last
            stop, step = start, 2 * step
        return None

    def rank(self, record: Record) -> int:
        """A number that never falls from one committed record to the next."""
        try:
            return int(dict(record.headers).get(RANK_HEADER, record.key))
        except (TypeError, ValueError):
            where = f"offset {record.offset} of {self._topic.name}"
            raise LogError(f"The record at {where} is not Rota's: its key is no number") from None

    def write(self, key: bytes, value: bytes) -> int:
        """Outside any transaction. A retry may leave a copy before the offset returned."""
        batch = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
        batch.append(None, key, value)
        batch.close()
        topics = [(self._topic.name, [(self._index, bytes(batch.buffer()))])]

        def ask() -> Any:
            request = ProduceRequest(
                acks=-1, timeout_ms=TIMEOUT_MS, topic_data=topics, max_version=9
            )
            return self._brokers.send(request, self.leader()).responses[0].partition_responses[0]

        return int(self._checked(ask).base_offset)

    def delete_before(self, offset: int) -> None:
        def ask() -> Any:
            topics = [(self._topic.name, [(self._index, offset)])]
            request = DeleteRecordsRequest(topics=topics, timeout_ms=TIMEOUT_MS)
            return self._brokers.send(request, self.leader()).topics[0].partitions[0]

        self._checked(ask)

    def _checked(self, ask: Callable[[], Any]) -> Any:
        def attempt() -> Any:
            answer = ask()
            check(answer.error_code, self._topic.name)
            return answer

        return self._brokers.retry(attempt)

    def _fetch(self, offset: int, max_bytes: int, wait_s: float | None = None) -> Run:
        """Whole batches, so it may start before `offset`. Without `wait_s`, it moves past it."""
        until = time.monotonic() + (wait_s or 0)

        def attempt() -> Run:
            answer = self._ask_for_batches(offset, max_bytes, max(0, until - time.monotonic()))
            if answer.error_code == errors.OffsetOutOfRangeError.errno:
                raise OffsetGone(f"Kafka's topic {self._topic.name} has lost offset {offset}")
            check(answer.error_code, self._topic.name)
            run = _committed(answer, offset)
            if run.next_offset == offset and wait_s is None:
                # A new leader that has yet to catch up, or a quota.
                raise errors.OffsetNotAvailableError(self._topic.name)
            return run

        return self._brokers.retry(attempt, PATIENCE_S if wait_s is None else wait_s)

    def _ask_for_batches(self, offset: int, max_bytes: int, wait_s: float) -> Any:
        wanted = FetchRequest.FetchTopic.FetchPartition(
            partition=self._index, fetch_offset=offset, partition_max_bytes=max_bytes
        )
        request = FetchRequest(
            topics=[FetchRequest.FetchTopic(topic_id=self._topic.id, partitions=[wanted])],
            max_wait_ms=round(wait_s * 1000),
            min_bytes=1,
            max_bytes=max_bytes,
            isolation_level=IsolationLevel.READ_COMMITTED,
            min_version=13,
            max_version=13,
        )
        response = self._brokers.send(request, self.leader(), wait_s)
        check(response.error_code, self._topic.name)
        if not response.responses:
            raise errors.ThrottlingQuotaExceededError(self._topic.name)
        return response.responses[0].partitions[0]

    def _offset(self, which: int, isolation: int = IsolationLevel.READ_COMMITTED) -> int:
        wanted = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition(
            partition_index=self._index, timestamp=which
        )
        request = ListOffsetsRequest(
            replica_id=-1,
            isolation_level=isolation,
            topics=[(self._topic.name, [wanted])],
            max_version=7,
        )
        answer = self._brokers.send(request, self.leader()).topics[0].partitions[0]
        check(answer.error_code, self._topic.name)
        return int(answer.offset)

    def _is_in_transaction(self, transactional_id: str) -> bool:
        node = self._brokers.coordinator(CoordinatorType.TRANSACTION, transactional_id)
        request = DescribeTransactionsRequest(transactional_ids=[transactional_id])
        (state,) = self._brokers.send(request, node).transaction_states
        check(state.error_code, transactional_id)
        return bool(state.transaction_state == "Ongoing")

    def leader(self, refresh: bool = False) -> int:
        topic = self._brokers.topic(self._topic.name, refresh)
        check(topic.error_code, self._topic.name)
        if topic.topic_id != self._topic.id:
            raise LogError(f"Kafka's topic {self._topic.name} was replaced while the log was open")
        leader = next(p.leader_id for p in topic.partitions if p.partition_index == self._index)
        if leader < 0:
            raise errors.LeaderNotAvailableError(self._topic.name)
        return int(leader)


def _committed(answer: Any, offset: int) -> Run:
    """Kafka sends aborted records too, with a list of where each such transaction began."""
    starts = sorted(
        (
            (aborted.first_offset, aborted.producer_id)
            for aborted in answer.aborted_transactions or ()
        ),
        reverse=True,
    )
    aborting: set[int] = set()
    records: list[Record] = []
    for batch in MemoryRecords(answer.records or b""):
        if not batch.validate_crc():
            raise LogError(f"Kafka sent a damaged batch at offset {batch.base_offset}")
        while starts and starts[-1][0] <= batch.last_offset:
            aborting.add(starts.pop()[1])
        if batch.is_control_batch:
            if any(marker.abort for marker in batch):
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            try:
                records.extend(batch)
            except errors.CorruptRecordError as error:
                first = max(batch.base_offset, records[-1].offset + 1 if records else 0)
                raise UnreadableRecords(records, range(first, batch.next_offset)) from error
        offset = batch.next_offset
    return Run(records, offset)
