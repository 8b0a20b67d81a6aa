"""kafka-python's transactional producer, made safe to commit with.

Left to itself it reports a commit after losing records, takes its id back from the successor that
fenced it, and waits for ever after a short outage. The remedies reach into its private parts,
which is why its version is pinned.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from kafka import KafkaProducer, TopicPartition, errors

from rota.events.log.kafka.brokers import REQUEST_TIMEOUT_S
from rota.events.log.kafka.connection import MAX_BATCH_BYTES, Connection
from rota.events.log.kafka.driver import Driver

COMMIT_TIMEOUT_S = 8.0
# Kafka aborts a dead writer's transaction after this, if no successor has.
TRANSACTION_TIMEOUT_S = 15

# A transaction is turned away until the markers of the one before are written, which is soon. A
# wait that outlasts BRISK_S is an outage, and brisk retries would only burn a core.
BRISK_BACKOFF_MS = 1
BRISK_S = 0.1
CALM_BACKOFF_MS = 50


class Message(NamedTuple):
    topic: str
    key: bytes
    value: bytes | None
    headers: list[tuple[str, bytes]] | None = None


class PatientClient(Driver):
    def await_ready(self, node_id: Any, timeout_ms: float = 30_000) -> bool:
        """The sender expects False here. An exception makes it drop the request."""
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            self.poll(timeout_ms=CALM_BACKOFF_MS)
            return False

    def connection_delay(self, node_id: Any) -> float:
        """The sender sleeps this many milliseconds. It is given seconds, and 0 while connecting."""
        return max(float(super().connection_delay(node_id)) * 1000, CALM_BACKOFF_MS)


class Producer(KafkaProducer):  # type: ignore[misc]
    """Raises KafkaError, after which it is good only for closing."""

    def __init__(self, connection: Connection, transactional_id: str) -> None:
        super().__init__(
            **connection.driver_settings(),
            kafka_client=PatientClient,
            transactional_id=transactional_id,
            transaction_timeout_ms=TRANSACTION_TIMEOUT_S * 1000,
            bootstrap_timeout_ms=REQUEST_TIMEOUT_S * 1000,
            max_block_ms=COMMIT_TIMEOUT_S * 1000,
            request_timeout_ms=int(COMMIT_TIMEOUT_S * 1000),
            retry_backoff_ms=CALM_BACKOFF_MS,
            batch_size=2**19,
            max_request_size=MAX_BATCH_BYTES,
            metrics_enabled=False,
        )
        self._transaction_manager._supports_epoch_bump = lambda: False
        # The setting of this name never reaches the metadata requests.
        self._metadata.config["allow_auto_create_topics"] = False

    def fence(self, topics: Sequence[str]) -> None:
        """Shut out every earlier producer, and settle the transaction that it left open."""
        for topic in topics:
            self.partitions_for(topic)
        result = self._transaction_manager.initialize_transactions()
        self._await(lambda timeout_s: result.wait(timeout_s * 1000), time.monotonic())

    def commit(self, messages: Sequence[Message], min_offset: int) -> int:
        """The first message's offset. Below `min_offset` its topic lost records: no commit."""
        started_at = time.monotonic()
        self._sender.config["retry_backoff_ms"] = BRISK_BACKOFF_MS
        self.begin_transaction()
        # Before the first send wakes the sender, so that one request adds them all.
        for topic in {message.topic for message in messages}:
            self._transaction_manager.maybe_add_partition_to_transaction(TopicPartition(topic, 0))
        futures = [
            self.send(topic, value, key, headers, partition=0)
            for topic, key, value, headers in messages
        ]
        # A commit would go ahead without the records that failed.
        for future in futures:
            if not future.succeeded():
                self._await(partial(_delivered, future), started_at)
        offset = int(futures[0].value.offset)
        if offset < min_offset:
            raise errors.KafkaError(f"{messages[0].topic} was replaced or cut short")
        result = self._transaction_manager.begin_commit()
        self._await(lambda timeout_s: result.wait(timeout_s * 1000), started_at)
        return offset

    def close(self, timeout: float | None = None, null_logger: bool = False) -> None:
        """At once, also at exit: whatever is still unsent must not be committed anyway."""
        self._unregister_cleanup()
        if hasattr(self, "_sender"):  # `__del__` calls this after a failed `__init__` too.
            self._sender.force_close()

    def _await(self, is_done_within: Callable[[float], bool], started_at: float) -> None:
        self._sender.wakeup()
        if is_done_within(BRISK_S):
            return
        self._sender.config["retry_backoff_ms"] = CALM_BACKOFF_MS
        if not is_done_within(max(0, started_at + COMMIT_TIMEOUT_S - time.monotonic())):
            raise errors.KafkaTimeoutError(f"no answer in {COMMIT_TIMEOUT_S:.0f} s")


def _delivered(future: Any, timeout_s: float) -> bool:
    try:
        future.get(timeout_s)
    except errors.KafkaTimeoutError:
        if future.failed():
            raise
    return bool(future.succeeded())
