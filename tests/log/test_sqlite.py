"""What only the SQLite log has to get right: its files."""

import shutil
import socket
import sqlite3
import stat
import time
from contextlib import closing

import pytest

from rota.events.log import LogError, sqlite
from rota.sockets import short_path
from tests.log.support import drained, in_background


@pytest.fixture
def store(sqlite_store):
    return sqlite_store


def test_the_files_are_private(store, log_path):
    store.lead().append(1, [b"event"], {1: b"secret"})
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in log_path.parent.iterdir()}
    assert modes.pop("log.db.readers") == 0o700
    assert modes == dict.fromkeys(["log.db", "log.db-wal", "log.db-shm", "log.db.lock"], 0o600)


def test_a_deleted_payload_is_in_no_file(store, log_path):
    writer = store.lead()
    for job_id in range(1, 201):
        payload = b"<secret>" * job_id * 5 if job_id % 2 else b"<kept>"
        writer.append(job_id, [b"submitted"], {job_id: payload})
    writer.append(201, [b"purged"], dict.fromkeys(range(1, 201, 2)))
    on_disk = log_path.read_bytes() + log_path.with_suffix(".db-wal").read_bytes()
    assert b"<kept>" in on_disk
    assert b"<secret>" not in on_disk


@pytest.mark.parametrize("replaced", [False, True])
def test_a_log_deleted_under_its_users_fails(store, log_path, replaced):
    old, writer, reader = store.open(), store.lead(), store.reader()
    writer.append(1, [b"old"], {})
    assert reader.poll(0) == [b"old"]
    shutil.rmtree(log_path.parent)
    if replaced:
        assert store.open().identity != old.identity
        store.lead().append(1, [b"new"], {})
    with pytest.raises(LogError):
        writer.append(2, [b"stale"], {})
    with pytest.raises(LogError):
        reader.poll(0)
    for stale in (writer, reader, old):
        stale.close()
    assert drained(store.open()) == ([b"new"] if replaced else [])


def test_a_failure_inside_the_transaction_stores_nothing(store, log_path):
    log, writer = store.open(), store.lead()
    with closing(sqlite3.connect(log_path)) as connection:
        connection.execute(
            "CREATE TRIGGER fault BEFORE INSERT ON payloads BEGIN SELECT RAISE(FAIL, 'full'); END"
        )
    with pytest.raises(LogError, match="full"):
        writer.append(1, [b"submitted"], {1: b"script"})
    assert drained(log) == []


def test_a_file_that_is_no_database_is_a_log_error(store, log_path):
    log_path.parent.mkdir()
    log_path.write_bytes(b"not a database" * 100)
    with pytest.raises(LogError, match="not a database"):
        store.open()


def test_dead_and_stalled_readers_do_not_silence_the_doorbell(store, log_path, monkeypatch):
    monkeypatch.setattr(sqlite, "RECHECK_INTERVAL_S", 120)
    writer, dead = store.lead(), log_path.with_suffix(".db.readers") / "dead"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as bell, short_path(dead) as address:
        bell.bind(address)
    store.reader().poll(0)
    for seq in range(1, 601):
        writer.append(seq, [b"unread"], {})
    poll = in_background(store.reader(after_seq=600).poll, 120)
    time.sleep(0.1)
    writer.append(601, [b"rung"], {})
    assert poll.result(10) == [b"rung"]
    assert not dead.exists()


def test_a_half_written_snapshot_is_ignored_and_then_dropped(store, log_path):
    log = store.open()
    with closing(sqlite3.connect(log_path, isolation_level=None)) as connection:
        connection.execute("INSERT INTO snapshots VALUES (1, 99, NULL)")
        connection.execute("INSERT INTO snapshot_chunks VALUES (1, 0, x'00')")
        assert list(log.snapshots()) == []
        for seq in range(1, 6):
            log.save_snapshot(seq, b"whole")
        assert connection.execute("SELECT count(*) FROM snapshot_chunks").fetchone() == (3,)
