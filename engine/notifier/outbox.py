"""The notices that wait, and how far the log has been read, changed in one transaction.

It can be made again from the log: losing it, or its last commits, only causes repeats.
"""

import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from rota.engine.notifier.notices import Notice, Receiver

MAX_WAITING = 100_000
MAX_WAITING_BYTES = 256 * 2**20
MAX_RECEIVERS = 10_000
"""All three for each owner and kind."""

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS position (log TEXT PRIMARY KEY, seq INTEGER, clock_us INTEGER);
CREATE TABLE IF NOT EXISTS notices (
    number INTEGER PRIMARY KEY, kind TEXT, owner TEXT, address TEXT, id TEXT, added_s REAL,
    failures INTEGER DEFAULT 0, error TEXT, body BLOB
);
CREATE INDEX IF NOT EXISTS by_receiver ON notices (kind, owner, address, number, added_s);
"""
_OF_RECEIVER = "kind = ? AND owner = ? AND address = ?"

logger = logging.getLogger(__name__)


class Waiting(NamedTuple):
    number: int
    failures: int
    notice: Notice


class Backlog(NamedTuple):
    receiver: Receiver
    waiting: int
    since_s: float
    failures: int
    error: str | None


class Outbox:
    def __init__(self, path: str, log_identity: str) -> None:
        self._log_identity = log_identity
        try:
            self._open(path)
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.OperationalError):  # A full disk is no damage.
                raise
            logger.warning("%s is damaged (%s); making it again from the log", path, error)
            for suffix in ("", "-wal", "-shm"):
                with suppress(FileNotFoundError):
                    os.unlink(path + suffix)
            self._open(path)

    def _open(self, path: str) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)
        query = "SELECT seq, clock_us FROM position WHERE log = ?"
        found = self._db.execute(query, (self._log_identity,)).fetchone()
        self.seq: int = found[0] if found else 0
        self.clock_us: int = found[1] if found else 0
        self.receivers: Counter[Receiver] = Counter()
        """How many notices wait for each."""
        self._counts: Counter[tuple[str, str]] = Counter()
        self._bytes: Counter[tuple[str, str]] = Counter()
        self._addresses: Counter[tuple[str, str]] = Counter()
        for *receiver, size in self._db.execute(
            "SELECT kind, owner, address, length(body) FROM notices"
        ):
            self._count(Receiver(*receiver), size, 1)

    def _count(self, receiver: Receiver, size: int, sign: int) -> None:
        share, was_known = receiver[:2], receiver in self.receivers
        self.receivers[receiver] += sign
        if not self.receivers[receiver]:
            del self.receivers[receiver]
        self._counts[share] += sign
        self._bytes[share] += sign * size
        self._addresses[share] += (receiver in self.receivers) - was_known

    def _has_room(self, receiver: Receiver) -> bool:
        share = receiver[:2]
        has_place = receiver in self.receivers or self._addresses[share] < MAX_RECEIVERS
        return (
            has_place
            and self._counts[share] < MAX_WAITING
            and self._bytes[share] < MAX_WAITING_BYTES
        )

    def add(self, notices: Iterable[Notice], seq: int, clock_us: int, now_s: float) -> None:
        insert = (
            "INSERT INTO notices (kind, owner, address, id, added_s, body) VALUES (?,?,?,?,?,?)"
        )
        with self._db:
            for receiver, notice_id, body in notices:
                if self._has_room(receiver):
                    self._db.execute(insert, (*receiver, notice_id, now_s, body))
                    self._count(receiver, len(body), 1)
                else:
                    logger.warning("too many %s notices wait for %s; dropping new", *receiver[:2])
            position = (self._log_identity, seq, clock_us)
            self._db.execute("REPLACE INTO position VALUES (?, ?, ?)", position)
        self.seq, self.clock_us = seq, clock_us

    def first(self, receiver: Receiver) -> Waiting:
        query = f"SELECT number, failures, id, body FROM notices WHERE {_OF_RECEIVER}"
        found = self._db.execute(f"{query} ORDER BY number LIMIT 1", receiver).fetchone()
        return Waiting(found[0], found[1], Notice(receiver, *found[2:]))

    def remove(self, waiting: Waiting) -> None:
        with self._db:
            self._db.execute("DELETE FROM notices WHERE number = ?", (waiting.number,))
        self._count(waiting.notice.receiver, len(waiting.notice.body), -1)

    def note_failure(self, waiting: Waiting, error: str) -> None:
        update = "UPDATE notices SET failures = failures + 1, error = ? WHERE number = ?"
        with self._db:
            self._db.execute(update, (error, waiting.number))

    def expire(self, receiver: Receiver, before_s: float) -> int:
        chosen = f"FROM notices WHERE {_OF_RECEIVER} AND added_s < ?"
        with self._db:
            sizes = self._db.execute(f"SELECT length(body) {chosen}", (*receiver, before_s))
            gone = sizes.fetchall()
            self._db.execute(f"DELETE {chosen}", (*receiver, before_s))
        for (size,) in gone:
            self._count(receiver, size, -1)
        return len(gone)


def read_backlogs(path: str) -> list[Backlog]:
    """For other processes. Only a receiver's first notice can have failed."""
    query = """
        SELECT kind, owner, address, waiting, added_s, failures, error FROM notices JOIN (
            SELECT min(number) AS number, count(*) AS waiting FROM notices
            GROUP BY kind, owner, address
        ) USING (number)"""
    if not os.path.exists(path):
        return []
    with closing(sqlite3.connect(path)) as db, suppress(sqlite3.Error):  # It may be half made.
        return [Backlog(Receiver(*row[:3]), *row[3:]) for row in db.execute(query)]
    return []
