"""Appends events and payloads in one Kafka transaction, for as long as its candidacy leads."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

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
        self._topics = topics
        self._candidacy = candidacy
        self._failed = False
        brokers = self._brokers = Brokers(connection)
        with ExitStack() as on_failure:
            on_failure.callback(brokers.close)
            events = Partition(brokers, topics.events)
            payloads = Partition(brokers, topics.payloads)
            self._producer = Producer(brokers, topics.controller_id)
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
            numbered = [Message(b"%d" % seq, event) for seq, event in enumerate(events, first_seq)]
            both = {
                self._topics.events: numbered,
                self._topics.payloads: self._payload_messages(payloads),
            }
            messages = {topic: each for topic, each in both.items() if each}
            if events:
                self._min_offset = self._producer.commit(messages, self._min_offset) + len(events)
            elif messages:
                self._producer.commit(messages, min_offset=0)
        except BaseException:
            self._failed = True
            raise

    def is_leading(self) -> bool:
        return not self._failed and self._candidacy.is_leading()

    def close(self) -> None:
        self._brokers.close()
        self._candidacy.resign()

    def _payload_messages(self, payloads: Mapping[int, bytes | None]) -> list[Message]:
        changes = [(b"%d" % job_id, payloads[job_id]) for job_id in sorted(payloads)]
        if not changes and time.time() > self._payloads_written_at + NUDGE_AFTER_S:
            changes = [(NUDGE_KEY, None)]
        if changes:
            self._payloads_written_at = time.time()
        rank = [(RANK_HEADER, b"%d" % self._tail.job_id)]
        added = [Message(key, value) for key, value in changes if value is not None]
        return added + [Message(key, None, rank) for key, value in changes if value is None]
