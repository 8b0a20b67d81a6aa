"""Views in a SQLite file, which may be deleted at any time."""

import fcntl
import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rota.projections.views import Changes, Query, Rows, Table, ViewError

BUSY_TIMEOUT_S = 10

_SCHEMA = "CREATE TABLE IF NOT EXISTS position (log TEXT PRIMARY KEY, seq INTEGER);" + "".join(
    f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, row BLOB) WITHOUT ROWID;"
    for table in Table
)


class SqliteViews:
    def __init__(self, path: Path, log_identity: str) -> None:
        self._path = path
        self._log = log_identity
        self._thread = threading.local()  # A connection each, so that reads never wait.

    def read(self, query: Query) -> tuple[int, Rows]:
        rows: Rows = {table: {} for table in query}
        with self._transaction("DEFERRED") as db:
            position = self._position(db)
            for table, keys in query.items() if position else ():
                select = f"SELECT key, CAST(row AS BLOB) FROM {table}"
                if keys is None:
                    rows[table].update(db.execute(select))
                elif keys:
                    select += " WHERE key IN (SELECT value FROM json_each(?))"
                    rows[table].update(db.execute(select, (json.dumps(list(keys)),)))
        return position, rows

    def write(self, after_seq: int, upto_seq: int, changes: Changes) -> int:
        with self._transaction("IMMEDIATE") as db:
            position = self._position(db)
            if not after_seq <= position < upto_seq:
                return position
            if position == 0:
                self._empty(db)
            for table, rows in changes.items():
                if stored := [item for item in rows.items() if item[1] is not None]:
                    db.executemany(f"REPLACE INTO {table} VALUES (?, ?)", stored)
                if len(stored) < len(rows):
                    deleted = [(key,) for key, row in rows.items() if row is None]
                    db.executemany(f"DELETE FROM {table} WHERE key = ?", deleted)
            db.execute("REPLACE INTO position VALUES (?, ?)", (self._log, upto_seq))
        return upto_seq

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)

    def close(self) -> None:
        if db := vars(self._thread).pop("db", None):
            db.close()

    def _position(self, db: sqlite3.Connection) -> int:
        select = "SELECT CAST(seq AS INTEGER) FROM position WHERE log = ?"
        row = db.execute(select, (self._log,)).fetchone()
        return int(row[0] or 0) if row else 0

    def _empty(self, db: sqlite3.Connection) -> None:
        for table in ("position", *Table):
            db.execute(f"DELETE FROM {table}")

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            with self._connection() as db:
                db.execute(f"BEGIN {mode}")
                yield db
        except (sqlite3.Error, OSError) as error:
            self.close()
            if getattr(error, "sqlite_errorcode", 0) in (
                sqlite3.SQLITE_CORRUPT,
                sqlite3.SQLITE_NOTADB,
            ):
                self.clear()
            raise ViewError(f"the views in {self._path} are not usable: {error}") from error

    def _connection(self) -> sqlite3.Connection:
        local = self._thread
        if not hasattr(local, "db") or local.inode != self._inode():
            self.close()
            self._connect()
        db: sqlite3.Connection = local.db
        return db

    def _inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None

    def _connect(self) -> None:
        with open(f"{self._path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._inode() is None:
                # Connections to the deleted file still use its journal: a new file must not.
                for suffix in ("-wal", "-shm"):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                os.close(os.open(self._path, os.O_CREAT, 0o600))
            self._thread.inode = self._inode()
            db = self._thread.db = sqlite3.connect(self._path, BUSY_TIMEOUT_S, isolation_level=None)
            db.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; {_SCHEMA}")
