"""The keeper's memory on disk: each attempt that it has begun and not been told to forget.

An attempt is noted before it is spawned, without waiting for the disk. That outlives the keeper
but not the machine, so after an unclean reboot the spool takes a new id: the controller then knows
that an attempt missing here may still have run.
"""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from rota.engine.agent.protocol import AnyFact, Exited, Fact, Key, Prepared, Started
from rota.engine.net.wire import LENGTH_BYTES, frame
from rota.home import boot_id, replace_file

REWRITE_AT_BYTES = 2**20


class Entry(Struct, array_like=True, tag=True):
    pass


class Opened(Entry):
    spool_id: str
    boot_id: str


class Begun(Entry):
    keys: list[Key]


class Forgotten(Entry):
    keys: list[Key]


class Closed(Entry):
    pass


Note = Opened | Begun | Prepared | Started | Exited | Forgotten | Closed


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._boot_id = boot_id()
        self.spool_id = uuid.uuid4().hex
        self.attempts: dict[Key, list[AnyFact]] = {}
        notes = list(_read(path))
        for note in notes:
            self._apply(note)
        match notes:
            case [Opened(spool_id), *_, Closed()]:
                self.spool_id = spool_id
            case [Opened(spool_id, self._boot_id), *_]:
                self.spool_id = spool_id
        self._descriptor = self._budget_bytes = -1
        with suppress(OSError):  # On a full disk, the exits that it holds must still be told.
            self._rewrite()

    def note(self, notes: Iterable[Note]) -> None:
        """Memory is updated even if the disk then fails, and the next call writes it all again."""
        notes = list(notes)
        for note in notes:
            self._apply(note)
        record = b"".join(map(frame, notes))
        budget, self._budget_bytes = self._budget_bytes - len(record), -1
        if budget < 0 or os.write(self._descriptor, record) < len(record):
            self._rewrite()
        else:
            self._budget_bytes = budget

    def sync(self) -> None:
        self.note([])
        os.fdatasync(self._descriptor)

    def close(self) -> None:
        self.sync()
        os.write(self._descriptor, frame(Closed()))
        os.fdatasync(self._descriptor)

    def facts(self) -> list[AnyFact]:
        return [fact for facts in self.attempts.values() for fact in facts]

    def _apply(self, note: Note) -> None:
        if isinstance(note, Fact):
            self.attempts.setdefault(note.key, []).append(note)
        elif isinstance(note, Begun):
            self.attempts |= {key: [] for key in note.keys}
        elif isinstance(note, Forgotten):
            for key in note.keys:
                self.attempts.pop(key, None)

    def _rewrite(self) -> None:
        notes = [Opened(self.spool_id, self._boot_id), Begun(list(self.attempts)), *self.facts()]
        content = b"".join(map(frame, notes))
        replace_file(str(self._path), content)
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        self._budget_bytes = REWRITE_AT_BYTES + len(content)


def _read(path: Path) -> Iterator[Note]:
    """Up to the first torn note."""
    content = path.read_bytes() if path.exists() else b""
    decode = msgspec.msgpack.Decoder(Note).decode
    at = 0
    while at < len(content):
        end = at + LENGTH_BYTES + int.from_bytes(content[at : at + LENGTH_BYTES])
        try:
            yield decode(content[at + LENGTH_BYTES : end])
        except msgspec.DecodeError:
            return
        at = end
