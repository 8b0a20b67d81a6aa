"""Reading the log back: every event in order, from the start or from a snapshot."""

import logging
from collections.abc import Iterator
from contextlib import closing

from rota.errors import RotaError
from rota.events.codec import decode
from rota.events.log import Log
from rota.events.types import Event
from rota.projections.fold import fold
from rota.projections.snapshots import decode_snapshot
from rota.projections.state import State

logger = logging.getLogger(__name__)


class DamagedLog(RotaError):
    """The log cannot be read past a point. No reader ever skips an event."""


def decode_next(record: bytes, after_seq: int) -> Event:
    try:
        event = decode(record)
    except ValueError as error:
        raise DamagedLog(f"the log is damaged at event {after_seq + 1}: {error}") from error
    if event.seq != after_seq + 1:
        raise DamagedLog(f"the log has a gap: event {event.seq} follows event {after_seq}")
    return event


def read_events(log: Log, after_seq: int) -> Iterator[tuple[Event, bytes]]:
    """Through the present end of the log."""
    with closing(log.reader(after_seq)) as reader:
        for records in reader.drain():
            for record in records:
                yield decode_next(record, after_seq), record
                after_seq += 1


def latest_snapshot(log: Log, at_most_seq: int | None = None) -> State:
    """The newest one that is sound, or else the state before the first event."""
    for seq, snapshot in log.snapshots():
        if at_most_seq is None or seq <= at_most_seq:
            try:
                return decode_snapshot(snapshot)
            except ValueError as error:
                logger.warning("passing over the snapshot at event %d: %s", seq, error)
    return State()


def recover(log: Log) -> State:
    state = latest_snapshot(log)
    for event, _ in read_events(log, state.seq):
        fold(state, event)
    return state
