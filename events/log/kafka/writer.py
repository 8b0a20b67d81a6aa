"""Appends events and payloads in one Kafka transaction, for as long as its candidacy leads."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager

from kafka.errors import KafkaError

from rota.events.log import LogError
from rota.events.log.kafka.brokers import Brokers
from rota.events.log.kafka.connection import Connection
from rota.events.log.kafka.election import Candidacy
from rota.events.log.kafka.partition import RANK_HEADER, Partition
from rota.events.log.kafka.producer import Message, Producer
from rota.events.log.kafka.topics import PAYLOAD_SEGMENT_MS, Topics
from rota.events.log.ordering import Tail

# Only a write closes a segment, and only a closed segment's tombstones take effect. So a quiet
# payloads topic gets a tombstone under this key, which no job has.
NUDGE_KEY = b"nudge"
NUDGE_AFTER_S = PAYLOAD_SEGMENT_MS / 1000 + 60


class KafkaWriter:
    def __init__(self, connection: Connection, topics: Topics, candidacy: Candidacy) -> None:
        self._connection = connection
        self._topics = topics
        self._candidacy = candidacy
        self._failed = False
        with self._errors(), ExitStack() as on_failure, closing(Brokers(connection)) as brokers:
            events = Partition(brokers, topics.events)
            payloads = Partition(brokers, topics.payloads)
            self._producer = Producer(connection, topics.controller_id)
            on_failure.callback(self._producer.close)
            self._producer.fence([topics.events.name, topics.payloads.name])
            span = events.span(topics.controller_id)
            event = events.last_record(span)
            payload = payloads.last_record(payloads.span(topics.controller_id))
            self._tail = Tail(
                seq=events.rank(event) if event else 0,
                job_id=payloads.rank(payload) if payload else -1,
            )
            self._min_offset = span.stop
            self._payloads_written_at = payload.timestamp / 1000 if payload else time.time()
            on_failure.pop_all()

    def append(
        self, first_seq: int, events: Sequence[bytes], payloads: Mapping[int, bytes | None]
    ) -> None:
        if not self.is_leading():
            raise LogError("This writer no longer leads")
        try:
            self._tail.advance(first_seq, events, payloads)
            topic = self._topics.events.name
            messages = [
                Message(topic, b"%d" % seq, event) for seq, event in enumerate(events, first_seq)
            ]
            messages += self._payload_messages(payloads)
            with self._errors():
                if events:
                    offset = self._producer.commit(messages, self._min_offset)
                    self._min_offset = offset + len(events)
                elif messages:
                    self._producer.commit(messages, min_offset=0)
        except BaseException:
            self._failed = True
            self._producer.close()
            raise

    def is_leading(self) -> bool:
        return not self._failed and self._candidacy.is_leading()

    def close(self) -> None:
        self._producer.close()
        self._candidacy.resign()

    def _payload_messages(self, payloads: Mapping[int, bytes | None]) -> list[Message]:
        topic = self._topics.payloads.name
        changes = [(b"%d" % job_id, payloads[job_id]) for job_id in sorted(payloads)]
        if not changes and time.time() > self._payloads_written_at + NUDGE_AFTER_S:
            changes = [(NUDGE_KEY, None)]
        if changes:
            self._payloads_written_at = time.time()
        rank = [(RANK_HEADER, b"%d" % self._tail.job_id)]
        added = [Message(topic, key, value) for key, value in changes if value is not None]
        return added + [Message(topic, key, None, rank) for key, value in changes if value is None]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        # The producer raises ValueError for a topic that has vanished from its metadata.
        except (KafkaError, ValueError) as error:
            failure = LogError(f"Writing to {self._connection} failed: {error}")
            raise self._connection.refusal(error) or failure from error
