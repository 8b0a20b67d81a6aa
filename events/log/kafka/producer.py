"""Kafka transactions, one request after another.

kafka-python's own producer reports a commit after losing records, takes its id back from the
successor that fenced it, and waits for ever after a short outage. So this uses only its protocol
classes: a commit is sent when every batch is acknowledged, and the epoch is never raised.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.metadata import CoordinatorType
from kafka.protocol.producer import (
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
    ProduceRequest,
)
from kafka.record.default_records import DefaultRecordBatchBuilder

from rota.events.log import LogError
from rota.events.log.kafka.brokers import PATIENCE_S, Brokers, check
from rota.events.log.kafka.partition import TIMEOUT_MS, Partition
from rota.events.log.kafka.topics import Topic

# Kafka aborts a dead writer's transaction after this, if no successor has.
TRANSACTION_TIMEOUT_S = 15
BATCH_BYTES = 2**19
SEQUENCES = 2**31

# A transaction is turned away until the markers of the one before are written, which is soon. A
# wait that outlasts BRISK_S is an outage, and brisk retries would only burn a core.
BRISK_BACKOFF_S = 0.0005
BRISK_S = 0.1


class Message(NamedTuple):
    key: bytes
    value: bytes | None
    headers: Sequence[tuple[str, bytes]] = ()


class Producer:
    """After any error it is of no more use: a transaction may be open, or its outcome unknown."""

    def __init__(self, brokers: Brokers, transactional_id: str) -> None:
        """Shuts out every earlier producer, and settles the transaction that it left open."""
        self._brokers, self._name = brokers, transactional_id
        self._sequences: defaultdict[Topic, int] = defaultdict(int)
        answer = self._ask_coordinator(
            InitProducerIdRequest(
                transactional_id=transactional_id,
                transaction_timeout_ms=TRANSACTION_TIMEOUT_S * 1000,
                producer_id=-1,
                producer_epoch=-1,
                max_version=4,
            )
        )
        self._id, self._epoch = answer.producer_id, answer.producer_epoch

    def commit(self, messages: Mapping[Topic, Sequence[Message]], min_offset: int) -> int:
        """The first message's offset. Below `min_offset` its topic lost records: no commit."""
        self._begin(list(messages))
        batches = {topic: deque(self._batches(topic, each)) for topic, each in messages.items()}
        first, offsets = next(iter(messages)), dict[Topic, int]()
        while waiting := {topic: each.popleft() for topic, each in batches.items() if each}:
            self._brokers.retry(partial(self._produce, waiting, offsets), PATIENCE_S)
        if offsets[first] < min_offset:
            raise LogError(f"Kafka's topic {first.name} was replaced or cut short")
        self._end()
        return offsets[first]

    def _begin(self, topics: list[Topic]) -> None:
        def error_code(answer: Any) -> int:
            codes = (
                code for _, results in answer.results_by_topic_v3_and_below for _, code in results
            )
            return min(
                filter(None, codes), default=0, key=errors.OperationNotAttemptedError.errno.__eq__
            )

        request = AddPartitionsToTxnRequest(
            v3_and_below_transactional_id=self._name,
            v3_and_below_producer_id=self._id,
            v3_and_below_producer_epoch=self._epoch,
            v3_and_below_topics=[(topic.name, [0]) for topic in topics],
            max_version=3,
        )
        self._ask_coordinator(request, error_code)

    def _end(self) -> None:
        self._ask_coordinator(
            EndTxnRequest(
                transactional_id=self._name,
                producer_id=self._id,
                producer_epoch=self._epoch,
                committed=True,
                max_version=3,
            )
        )

    def _batches(self, topic: Topic, messages: Sequence[Message]) -> Iterator[bytes]:
        now_ms, at = time.time_ns() // 10**6, 0
        while at < len(messages):
            sequence, count = self._sequences[topic], 0
            batch = DefaultRecordBatchBuilder(
                2, 0, True, self._id, self._epoch, sequence, BATCH_BYTES
            )
            while at < len(messages) and batch.append(count, now_ms, *messages[at]):
                at, count = at + 1, count + 1
            self._sequences[topic] = (sequence + count) % SEQUENCES
            yield bytes(batch.build())

    def _produce(self, waiting: dict[Topic, bytes], offsets: dict[Topic, int]) -> None:
        """Takes out those that are acknowledged. The broker knows a repeat by its sequence."""
        by_leader: defaultdict[int, dict[str, Topic]] = defaultdict(dict)
        for topic in waiting:
            by_leader[Partition(self._brokers, topic).leader()][topic.name] = topic
        for leader, topics in by_leader.items():
            request = ProduceRequest(
                transactional_id=self._name,
                acks=-1,
                timeout_ms=TIMEOUT_MS,
                topic_data=[(name, [(0, waiting[topic])]) for name, topic in topics.items()],
                max_version=9,
            )
            for response in self._brokers.send(request, leader).responses:
                (result,) = response.partition_responses
                check(result.error_code, response.name)
                offsets.setdefault(topics[response.name], result.base_offset)
                del waiting[topics[response.name]]
        if waiting:
            raise errors.ThrottlingQuotaExceededError(self._name)

    def _ask_coordinator(
        self, request: Any, error_code: Callable[[Any], int] = lambda answer: answer.error_code
    ) -> Any:
        brisk_until = time.monotonic() + BRISK_S

        def attempt() -> Any:
            node = self._brokers.coordinator(CoordinatorType.TRANSACTION, self._name)
            while (
                code := error_code(answer := self._brokers.send(request, node))
            ) == errors.ConcurrentTransactionsError.errno and time.monotonic() < brisk_until:
                time.sleep(BRISK_BACKOFF_S)
            check(code, self._name)
            return answer

        return self._brokers.retry(attempt, PATIENCE_S)
