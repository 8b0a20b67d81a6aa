"""The log in Kafka: the topics `<cluster>.events`, `<cluster>.payloads`, `<cluster>.snapshots`.

An event is one record, keyed by its decimal sequence number; a payload is keyed by its decimal job
id. Other consumers must read with `isolation.level=read_committed`.
"""

import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing

from rota.errors import RotaError
from rota.events.log import Mailbox, Reader, Writer
from rota.events.log.kafka import acls
from rota.events.log.kafka.brokers import Brokers, BrokersPool
from rota.events.log.kafka.connection import Connection, Denied
from rota.events.log.kafka.election import Candidacy
from rota.events.log.kafka.mailbox import KafkaMailbox
from rota.events.log.kafka.payloads import PayloadFinder
from rota.events.log.kafka.reader import KafkaReader
from rota.events.log.kafka.snapshots import SnapshotStore
from rota.events.log.kafka.topics import open_topics
from rota.events.log.kafka.writer import KafkaWriter


class KafkaLog:
    def __init__(self, connection: Connection, cluster: str) -> None:
        """Creates the topics that are missing."""
        try:
            brokers = Brokers(connection)
        except ValueError:
            raise RotaError(f"Kafka's address {connection.bootstrap!r} is not HOST:PORT") from None
        with closing(brokers):
            try:
                self._topics = open_topics(brokers, cluster)
                if lacking := acls.missing(brokers, self._topics):
                    raise Denied(f"{connection} denies {connection.who} {', '.join(lacking)}")
            except Denied as denial:
                raise acls.with_fix(denial, connection, cluster) from None
        self._connection, self._cluster = connection, cluster
        self._pool = BrokersPool(connection)
        self._payloads = PayloadFinder(self._pool, self._topics)

    @property
    def identity(self) -> str:
        return str(self._topics.events.id)

    @property
    def client_settings(self) -> dict[str, str]:
        connection = self._connection
        settings = {
            "bootstrap.servers": connection.bootstrap,
            "security.protocol": connection.protocol,
        }
        return settings | (
            {"sasl.mechanism": connection.login.mechanism} if connection.login else {}
        )

    def lead(self, candidate: str, give_up: threading.Event) -> Writer | None:
        if give_up.is_set():
            return None
        with ExitStack() as unless_leading:
            candidacy = Candidacy(self._connection, self._topics.controller_id, candidate)
            unless_leading.callback(candidacy.resign)
            if not candidacy.wait(give_up):
                return None
            writer = KafkaWriter(self._connection, self._topics, candidacy)
            unless_leading.pop_all()
            return writer

    def reader(self, after_seq: int) -> Reader:
        return KafkaReader(self._connection, self._topics, after_seq)

    def mailbox(self, producer: str, interrupt: threading.Event) -> Mailbox:
        return KafkaMailbox(self._connection, f"{self._cluster}.requests.{producer}", interrupt)

    def read_payloads(self, job_ids: Collection[int]) -> dict[int, bytes]:
        return self._payloads.read(job_ids)

    def save_snapshot(self, seq: int, snapshot: bytes) -> None:
        with self._pool.borrow() as brokers:
            SnapshotStore(brokers, self._topics.snapshots).save(seq, snapshot)

    def snapshots(self) -> Iterator[tuple[int, bytes]]:
        with self._pool.borrow() as brokers:
            yield from SnapshotStore(brokers, self._topics.snapshots).newest_first()

    def close(self) -> None:
        self._pool.close()
