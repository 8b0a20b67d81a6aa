"""A producer's request topic."""

import threading

from rota.events.log import Delivery
from rota.events.log.kafka.brokers import Brokers
from rota.events.log.kafka.connection import Connection
from rota.events.log.kafka.partition import OffsetGone, Partition, UnreadableRecords
from rota.events.log.kafka.topics import open_request_topic

READ_BYTES = 2**18


class KafkaMailbox:
    def __init__(self, connection: Connection, name: str, interrupt: threading.Event) -> None:
        self._brokers = Brokers(connection, interrupt)
        try:
            topic = open_request_topic(self._brokers, name)
        except BaseException:
            self._brokers.close()
            raise
        self.topic, self.identity = name, str(topic.id)
        self._partition = Partition(self._brokers, topic)

    def end(self) -> int:
        return self._partition.bounds().stop

    def read(self, offset: int, wait_s: float) -> Delivery:
        try:
            run = self._partition.read(offset, READ_BYTES, wait_s)
        except UnreadableRecords as damage:
            records = [(each.offset, each.value) for each in damage.before if each.offset >= offset]
            lost = [(each, str(damage)) for each in damage.offsets if each >= offset]
            return Delivery(records, lost, damage.offsets.stop)
        except OffsetGone:
            if (start := self._partition.bounds().start) <= offset:
                raise
            cause = f"offsets {offset} to {start - 1} were deleted before Rota read them"
            return Delivery([], [(start - 1, cause)], start)
        return Delivery([(each.offset, each.value) for each in run.records], [], run.next_offset)

    def discard_before(self, offset: int) -> None:
        self._partition.delete_before(offset)

    def close(self) -> None:
        self._brokers.close()
