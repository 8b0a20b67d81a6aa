"""Follows the log and keeps the views and snapshots current. A rebuild is the same code."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from rota.errors import Unavailable
from rota.events.log import Log, Reader
from rota.events.types import Event
from rota.projections.replay import decode_next, latest_snapshot
from rota.projections.rows import RowWriter
from rota.projections.snapshots import encode_snapshot
from rota.projections.state import State
from rota.projections.views import ViewStore

SNAPSHOT_EVERY_EVENTS = 50_000
IDLE_CHECK_S = 0.25
RETRY_S = 0.5
# Under load a pause makes the next batch larger, and so cheaper for each event.
LINGER_PER_EVENT_S = 0.0005
MAX_LINGER_S = 0.02

Batch = list[tuple[Event, int]]
"""Events, each with the size of its record."""

logger = logging.getLogger(__name__)


class _ViewsLost(Exception):
    """The store is further back than the changes in hand can bring forward."""


class Projector:
    def __init__(
        self,
        log: Log,
        views: ViewStore,
        on_progress: Callable[[State, Batch], None] = lambda state, batch: None,
    ) -> None:
        """`on_progress` is given the state that the views show, and the events that led to it."""
        self._log = log
        self._views = views
        self._on_progress = on_progress
        self._stopping = False
        self._snapshot_seq = 0
        self._distrusted: set[int] = set()
        self.caught_up = threading.Event()
        """Set once the views have first shown the whole log."""
        self.hurry = threading.Event()
        """Set by someone who waits for the views, to cut a pause short."""

    def stop(self) -> None:
        """Make `follow` return, once it has reached the end of the log."""
        self._stopping = True
        self.hurry.set()

    def rebuild(self) -> int:
        """Make the views and snapshots again from the events alone. Returns how many there are."""
        self._distrusted = {seq for seq, _ in self._log.snapshots()}
        self._views.clear()
        while True:
            with suppress(_ViewsLost):
                return self._project(keep_following=False)

    def follow(self) -> None:
        """Until stopped. It outlasts any outage of either store."""
        while not self._stopping:
            try:
                self._project(keep_following=True)
            except _ViewsLost:
                logger.warning("the views were lost; rebuilding them from the log")
            except Unavailable as error:
                logger.warning("%s; trying again", error)
                time.sleep(RETRY_S)

    def _project(self, keep_following: bool) -> int:
        position, _ = self._views.read({})
        self._snapshot_seq = next((seq for seq, _ in self._log.snapshots()), 0)
        writer = RowWriter(latest_snapshot(self._log, 0 if self._distrusted else position))
        with closing(self._log.reader(writer.state.seq)) as reader:
            self._reach_end(reader, writer, position)
            self.caught_up.set()
            while keep_following and not self._stopping:
                position = self._apply(writer, records := reader.poll(IDLE_CHECK_S))
                if position > writer.state.seq:  # Another projector may simply be ahead.
                    self._reach_end(reader, writer, position)
                self.hurry.wait(min(len(records) * LINGER_PER_EVENT_S, MAX_LINGER_S))
                self.hurry.clear()
            self._reach_end(reader, writer, position)
        return writer.state.seq

    def _reach_end(self, reader: Reader, writer: RowWriter, known_position: int) -> None:
        for records in reader.drain():
            self._apply(writer, records)
        if known_position > writer.state.seq:  # They show events that this log does not have.
            self._views.clear()
            raise _ViewsLost

    def _apply(self, writer: RowWriter, records: list[bytes]) -> int:
        """Returns the views' position."""
        state = writer.state
        after_seq = state.seq
        batch: Batch = []
        for record in records:
            writer.apply(event := decode_next(record, state.seq), record)
            batch.append((event, len(record)))
            if state.seq in self._distrusted:
                self._log.save_snapshot(state.seq, encode_snapshot(state))
        if records:
            position = self._views.write(after_seq, state.seq, writer.take_changes())
        else:
            position, _ = self._views.read({})
        if position < state.seq:
            raise _ViewsLost
        self._on_progress(state, batch)
        # A large state is saved less often, so that saving stays a fixed share of the work.
        if state.seq - self._snapshot_seq >= max(SNAPSHOT_EVERY_EVENTS, len(state.jobs)):
            self._log.save_snapshot(state.seq, encode_snapshot(state))
            self._snapshot_seq = state.seq
        return position
