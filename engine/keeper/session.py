"""The keeper's end of a caller's stream: records that wait until they are known to have arrived."""

from collections import deque
from collections.abc import Callable
from itertools import islice

from rota.engine.keeper.stopwatch import Stopwatch
from rota.engine.streams import (
    Attach,
    Chunk,
    Done,
    Finish,
    FromCaller,
    Hangup,
    Output,
    Record,
    Seen,
)

FIRST_CALL_S = 60
_RECORD_OVERHEAD_BYTES = 64


def _weight(record: Record) -> int:
    return _RECORD_OVERHEAD_BYTES + (len(record.data) if isinstance(record, Chunk) else 0)


class Session:
    def __init__(self, user: str, stopwatch: Stopwatch) -> None:
        self.user, self._stopwatch = user, stopwatch
        self.channel: int | None = None
        self.is_done = self.is_abandoned = False
        self._send: Callable[[Output], None] | None = None
        self._records: deque[Record] = deque()
        self._seen = self._unseen_bytes = self._window_bytes = self._inputs_taken = 0
        self._unattended_s = 0

    @property
    def is_spent(self) -> bool:
        return self.is_done and (self.is_abandoned or not self._records)

    @property
    def has_room(self) -> bool:
        return self.is_abandoned or self._unseen_bytes < self._window_bytes

    def attach(self, message: Attach, channel: int, send: Callable[[Output], None]) -> None:
        self.channel, self._send, self._unattended_s = channel, send, 0
        self._window_bytes = message.window_bytes
        self._drop_seen(message.seen)
        send(Output(self._seen, list(self._records), self._inputs_taken))

    def detach(self) -> None:
        self.channel = self._send = None

    def hear(self, message: FromCaller) -> None:
        if isinstance(message, Seen):
            self._drop_seen(message.records)
        elif isinstance(message, Hangup):
            self.detach()
            if message.for_good:
                self._abandon()

    def tick(self, is_reachable: bool, patience_s: int) -> None:
        """Each second. A caller may be as long in coming back as a node may."""
        is_excused = self.channel is not None or not is_reachable
        is_excused |= self._stopwatch.is_paused and not self.is_done
        self._unattended_s = 0 if is_excused else self._unattended_s + 1
        if self._unattended_s > max(FIRST_CALL_S, patience_s * bool(self._window_bytes)):
            self._abandon()

    def finish(self, cause: str) -> None:
        self.is_done = True
        self._emit(Done(cause))

    def _abandon(self) -> None:
        self.is_abandoned = True

    def _emit(self, *records: Record) -> None:
        if not self.is_abandoned:
            first = self._seen + len(self._records)
            self._records += records
            self._unseen_bytes += sum(map(_weight, records))
            if self._send:
                self._send(Output(first, list(records), self._inputs_taken))

    def _drop_seen(self, seen: int) -> None:
        arrived = list(islice(self._records, min(max(0, seen - self._seen), len(self._records))))
        for _ in arrived:
            self._unseen_bytes -= _weight(self._records.popleft())
        self._seen += len(arrived)


class Holder(Session):
    """The command that an interactive job lasts for."""

    def __init__(
        self, user: str, on_let_go: Callable[[int | None], None], stopwatch: Stopwatch
    ) -> None:
        super().__init__(user, stopwatch)
        self._on_let_go = on_let_go

    def hear(self, message: FromCaller) -> None:
        super().hear(message)
        if isinstance(message, Finish) and not self.is_done:
            self._on_let_go(message.exit_code)

    def _abandon(self) -> None:
        if not (self.is_abandoned or self.is_done):
            self._on_let_go(None)
        super()._abandon()
