"""The log in one SQLite file, for a cluster on one machine.

A lock on `<file>.lock` elects the writer. An epoch in the file, checked in each transaction,
fences an earlier one. `<file>.readers` holds the doorbells that a commit rings.
"""

import fcntl
import os
import sqlite3
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from rota.errors import RotaError
from rota.events.log import SNAPSHOTS_KEPT, LogError, Reader, Writer
from rota.events.log.doorbells import Doorbell, ring_all
from rota.events.log.ordering import Tail

BUSY_TIMEOUT_MS = 8_000
ELECTION_INTERVAL_S = 0.05
RECHECK_INTERVAL_S = 1.0  # A writer can die between its commit and its ring.
SCRUB_INTERVAL_S = 1.0
RUN_EVENTS = 4096
RUN_BYTES = 2**20
CHUNK_BYTES = 2**19

SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE log (identity TEXT NOT NULL, epoch INTEGER NOT NULL);
CREATE TABLE events (seq INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE payloads (job_id INTEGER PRIMARY KEY, payload BLOB NOT NULL);
-- `size` is NULL until every chunk is written.
CREATE TABLE snapshots (id INTEGER PRIMARY KEY AUTOINCREMENT, seq INTEGER NOT NULL, size INTEGER);
CREATE TABLE snapshot_chunks (
    snapshot_id INTEGER NOT NULL REFERENCES snapshots ON DELETE CASCADE,
    start INTEGER NOT NULL,
    chunk BLOB NOT NULL,
    PRIMARY KEY (snapshot_id, start)
);
INSERT INTO log VALUES ('{identity}', 0);
PRAGMA user_version = 1;
COMMIT;
"""

NEWEST_SNAPSHOTS = f"""
SELECT max(id) AS id, seq, size FROM snapshots WHERE size IS NOT NULL
GROUP BY seq ORDER BY seq DESC LIMIT {SNAPSHOTS_KEPT}
"""

# An unfinished snapshot may be another projector's, until enough later ones have overtaken it.
DROP_OLD_SNAPSHOTS = f"""
WITH kept AS ({NEWEST_SNAPSHOTS})
DELETE FROM snapshots WHERE id NOT IN (SELECT id FROM kept) AND (
    size IS NOT NULL OR {SNAPSHOTS_KEPT} = (SELECT count(*) FROM kept WHERE kept.id > snapshots.id)
)
"""


class Database:
    """The log's files, as they were when it was opened."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.lock_path = Path(f"{self.path}.lock")
        self.bells = Path(f"{self.path}.readers")
        self._inodes: dict[str, int] = {}

    def open(self) -> sqlite3.Connection:
        """Create what is missing. The connection keeps the write-ahead file in place."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.bells.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as stack:
            # SQLite does not wait its turn when two processes switch a new file to WAL.
            directory = os.open(self.bells, os.O_RDONLY)
            stack.callback(os.close, directory)
            fcntl.flock(directory, fcntl.LOCK_EX)
            # Not open(): closing any descriptor of the file would drop SQLite's locks on it.
            with suppress(FileExistsError):
                os.mknod(self.path, 0o600)
            self.path.chmod(0o600)
            connection = self.connect()
            connection.execute("PRAGMA journal_mode = WAL")
            if connection.execute("PRAGMA user_version").fetchone() == (0,):
                connection.executescript(SCHEMA.format(identity=uuid.uuid4()))
        self._inodes = {name: os.stat(name).st_ino for name in (f"{self.path}", f"{self.path}-wal")}
        return connection

    def connect(self) -> sqlite3.Connection:
        self.check_in_place()
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=BUSY_TIMEOUT_MS / 1000,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def check_in_place(self) -> None:
        """SQLite goes on committing to a deleted file, where nobody will ever read it."""
        for name, inode in self._inodes.items():
            if os.stat(name).st_ino != inode:
                raise LogError(f"{name} was replaced while the log was open")

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LogError(f"The log at {self.path} failed: {error}") from error


class SqliteLog:
    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self._lock = threading.Lock()
        with self._database.errors():
            self._connection = self._database.open()
            self._identity: str = self._connection.execute("SELECT identity FROM log").fetchone()[0]

    @property
    def identity(self) -> str:
        return self._identity

    def lead(self, candidate: str, give_up: threading.Event) -> Writer | None:
        with self._database.errors():
            while not give_up.is_set():
                with ExitStack() as held, suppress(BlockingIOError):
                    lock = os.open(self._database.lock_path, os.O_RDWR | os.O_CREAT, 0o600)
                    held.callback(os.close, lock)
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    connection = held.enter_context(closing(self._database.connect()))
                    return SqliteWriter(self._database, connection, held)
                give_up.wait(ELECTION_INTERVAL_S)
        return None

    def reader(self, after_seq: int) -> Reader:
        with self._database.errors():
            return SqliteReader(self._database, after_seq)

    @property
    def client_settings(self) -> dict[str, str]:
        return {}

    def mailbox(self, producer: str, interrupt: threading.Event) -> NoReturn:
        raise RotaError("producers write to Kafka, and this cluster has the embedded stores")

    def read_payloads(self, job_ids: Collection[int]) -> dict[int, bytes]:
        query = "SELECT job_id, payload FROM payloads WHERE job_id = ?"
        with self._lock, self._database.errors():
            return dict(
                row for job_id in job_ids for row in self._connection.execute(query, (job_id,))
            )

    def save_snapshot(self, seq: int, snapshot: bytes) -> None:
        with self._database.errors(), closing(self._database.connect()) as connection:
            connection.execute("PRAGMA secure_delete = OFF")
            key = connection.execute("INSERT INTO snapshots (seq) VALUES (?)", (seq,)).lastrowid
            # One transaction and one pause for each chunk, so that appends get their turn.
            for start in range(0, len(snapshot), CHUNK_BYTES):
                connection.execute(
                    "INSERT INTO snapshot_chunks SELECT id, ?, ? FROM snapshots WHERE id = ?",
                    (start, snapshot[start : start + CHUNK_BYTES], key),
                )
                time.sleep(0.003)
            connection.execute("UPDATE snapshots SET size = ? WHERE id = ?", (len(snapshot), key))
            connection.execute(DROP_OLD_SNAPSHOTS)

    def snapshots(self) -> Iterator[tuple[int, bytes]]:
        query = "SELECT chunk FROM snapshot_chunks WHERE snapshot_id = ? ORDER BY start"
        with self._database.errors(), closing(self._database.connect()) as connection:
            for key, seq, size in connection.execute(NEWEST_SNAPSHOTS).fetchall():
                snapshot = b"".join(chunk for (chunk,) in connection.execute(query, (key,)))
                if len(snapshot) == size:  # Otherwise it was dropped since the listing.
                    yield seq, snapshot

    def close(self) -> None:
        with self._lock:
            self._connection.close()


class SqliteWriter:
    def __init__(self, database: Database, connection: sqlite3.Connection, held: ExitStack) -> None:
        """Takes over `held`, the lock and the connection, once every earlier writer is fenced."""
        self._database = database
        self._connection = connection
        connection.execute("PRAGMA secure_delete = ON")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("UPDATE log SET epoch = epoch + 1")
            self._epoch, seq, job_id = connection.execute(
                "SELECT epoch, (SELECT max(seq) FROM events), (SELECT max(job_id) FROM payloads)"
                " FROM log"
            ).fetchone()
        self._tail = Tail(seq or 0, -1 if job_id is None else job_id)
        self._leading = True
        self._scrub_after = 0.0
        self._needs_scrub = False
        self._held = held.pop_all()

    def append(
        self, first_seq: int, events: Sequence[bytes], payloads: Mapping[int, bytes | None]
    ) -> None:
        if not self._leading:
            raise LogError("This writer no longer leads")
        try:
            self._tail.advance(first_seq, events, payloads)
            with self._database.errors():
                self._commit(first_seq, events, payloads)
                self._database.check_in_place()
        except BaseException:
            self._leading = False
            raise
        # The append is durable. Readers look again by themselves, and a scrub stays due.
        with suppress(OSError, sqlite3.Error):
            ring_all(self._database.bells)
            if self._needs_scrub and time.monotonic() >= self._scrub_after:
                self._scrub()

    def is_leading(self) -> bool:
        return self._leading

    def close(self) -> None:
        self._leading = False
        with self._held, suppress(OSError, sqlite3.Error, LogError):
            if self._needs_scrub:
                self._database.check_in_place()
                self._scrub()

    def _commit(
        self, first_seq: int, events: Sequence[bytes], payloads: Mapping[int, bytes | None]
    ) -> None:
        connection = self._connection
        self._database.check_in_place()
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if connection.execute("SELECT epoch FROM log").fetchone() != (self._epoch,):
                raise LogError("Another writer has taken over the log")
            connection.executemany("INSERT INTO events VALUES (?, ?)", enumerate(events, first_seq))
            for job_id, payload in payloads.items():
                if payload is None:
                    connection.execute("DELETE FROM payloads WHERE job_id = ?", (job_id,))
                    self._needs_scrub = True
                else:
                    connection.execute("INSERT INTO payloads VALUES (?, ?)", (job_id, payload))

    def _scrub(self) -> None:
        """Empty the write-ahead file, whose old frames still hold deleted payloads."""
        self._scrub_after = time.monotonic() + SCRUB_INTERVAL_S
        self._connection.execute("PRAGMA busy_timeout = 10")  # Appends wait behind this.
        try:
            busy, _, _ = self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        finally:
            self._connection.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS}")
        self._needs_scrub = bool(busy)


class SqliteReader:
    def __init__(self, database: Database, after_seq: int) -> None:
        self._database = database
        self._connection = database.connect()
        self._seq = after_seq
        self._bell: Doorbell | None = None

    def poll(self, timeout_s: float) -> list[bytes]:
        deadline = time.monotonic() + timeout_s
        with self._database.errors():
            self._bell = self._bell or Doorbell(self._database.bells)
            while not (run := self._next_run()) and (left_s := deadline - time.monotonic()) > 0:
                self._bell.wait(min(left_s, RECHECK_INTERVAL_S))
            return run

    def drain(self) -> Iterator[list[bytes]]:
        with self._database.errors():
            self._database.check_in_place()
            (last_seq,) = self._connection.execute("SELECT max(seq) FROM events").fetchone()
            while self._seq < (last_seq or 0) and (run := self._next_run()):
                yield run

    def close(self) -> None:
        self._connection.close()
        if self._bell:
            self._bell.close()

    def _next_run(self) -> list[bytes]:
        query = f"SELECT seq, record FROM events WHERE seq > ? ORDER BY seq LIMIT {RUN_EVENTS}"
        run, size, last_seq = [], 0, self._seq
        with closing(self._connection.execute(query, (self._seq,))) as rows:
            for seq, record in rows:
                run.append(record)
                size += len(record)
                last_seq = seq
                if size >= RUN_BYTES:
                    break
        if not run:
            self._database.check_in_place()
        self._seq = last_seq
        return run
