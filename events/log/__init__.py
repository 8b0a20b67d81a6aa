"""The log: the one durable store, as the layers above see it.

It holds events, numbered from 1 without gaps; payloads, by job id; and snapshots. All three are
opaque bytes here. Every call blocks, and ends within a bounded time unless it says otherwise.
A store that cannot be reached, read or written raises `LogError`, never a driver's exception.
"""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from rota.errors import Unavailable

MAX_RECORD_BYTES = 8 * 2**20
SNAPSHOTS_KEPT = 3


class LogError(Unavailable):
    """The log's store failed. After a failed append, the outcome is unknown."""


class Reader(Protocol):
    """Committed events in order. One thread at a time may use it."""

    def poll(self, timeout_s: float) -> list[bytes]:
        """A bounded run of the next events, as soon as there is one; empty on timeout."""

    def drain(self) -> Iterator[list[bytes]]:
        """Bounded runs of events, through at least the last one committed before the call."""

    def close(self) -> None: ...


class Writer(Protocol):
    """The right to append. One thread at a time may append."""

    def append(
        self, first_seq: int, events: Sequence[bytes], payloads: Mapping[int, bytes | None]
    ) -> None:
        """Store all of it durably, or none of it. After one failure, every later call fails.

        New payloads come in ascending order of job id, over the life of the log. None deletes one.
        A writer with nothing to store should still call it every few hours, with nothing: only then
        can an idle store finish deleting payloads.
        """

    def is_leading(self) -> bool:
        """False once this writer knows that it has lost the election. Does not block."""

    def close(self) -> None:
        """Step down, so that a standby takes over at once."""


class Delivery(NamedTuple):
    records: list[tuple[int, bytes | None]]
    """By offset."""
    lost: list[tuple[int, str]]
    """Later offsets whose records cannot be had, and why."""
    next_offset: int


class Mailbox(Protocol):
    """A producer's requests, in order. One thread at a time may use it."""

    topic: str
    identity: str

    def end(self) -> int: ...

    def read(self, offset: int, wait_s: float) -> Delivery: ...

    def discard_before(self, offset: int) -> None: ...

    def close(self) -> None: ...


class Log(Protocol):
    """Safe to share between threads."""

    @property
    def identity(self) -> str:
        """Differs between any two logs, also when one replaced the other under the same name."""

    @property
    def client_settings(self) -> dict[str, str]:
        """How an outside client reaches the store, without any secret."""

    def lead(self, candidate: str, give_up: threading.Event) -> Writer | None:
        """Wait to be elected, then fence every earlier writer. None if `give_up` is set first.

        A candidate that died and returns under the same name does not wait for a timeout.
        """

    def reader(self, after_seq: int) -> Reader: ...

    def mailbox(self, producer: str, interrupt: threading.Event) -> Mailbox:
        """Creates it if it is missing. Raises RotaError if this store has none."""

    def read_payloads(self, job_ids: Collection[int]) -> dict[int, bytes]:
        """Those that exist. One that was deleted may linger until the store compacts."""

    def save_snapshot(self, seq: int, snapshot: bytes) -> None:
        """Store one of any size, and drop all but the newest `SNAPSHOTS_KEPT`. Needs no lead."""

    def snapshots(self) -> Iterator[tuple[int, bytes]]:
        """Completely written snapshots with their sequence numbers, newest first."""

    def close(self) -> None: ...
