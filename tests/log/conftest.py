import uuid
from contextlib import ExitStack

import pytest

from rota.events.log.kafka import KafkaLog
from rota.events.log.kafka.connection import Connection
from rota.events.log.sqlite import SqliteLog
from tests.log.support import Store


@pytest.fixture
def cluster():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def kafka_store(kafka, cluster):
    with ExitStack() as cleanup:
        yield Store(cleanup, KafkaLog, Connection(kafka.address), cluster)


@pytest.fixture
def log_path(tmp_path):
    """Too long for a socket's address, and awkward in a URI."""
    return tmp_path / ("deep ?#%" * 15) / "log.db"


@pytest.fixture
def sqlite_store(log_path):
    with ExitStack() as cleanup:
        yield Store(cleanup, SqliteLog, log_path)
