"""Pages of the log. Each takes bounded work, however little of it passes the filter."""

import functools
import operator
from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING

from msgspec import Struct

from rota.events.types import EVENT_TYPES, Event
from rota.gateway.event_filter import EventFilter, Viewer
from rota.gateway.reader import Reader
from rota.projections.replay import read_events

MAX_SCANNED = 50_000
MAX_PAGE_BYTES = 4 * 2**20
"""As Avro."""

if TYPE_CHECKING:
    AnyEvent = Event
else:
    AnyEvent = functools.reduce(operator.or_, EVENT_TYPES)


class EventPage(Struct):
    events: list[AnyEvent]
    next: int
    """The `after` that goes on from here. It also moves past events that were left out."""
    caught_up: bool
    """It reached the end of the log. Until then, even an empty page has a next one."""


def page(
    reader: Reader, viewer: Viewer, wanted: EventFilter, after: int | None, limit: int
) -> EventPage:
    """Without `after`, it begins at the log's end."""
    end = reader.projected_seq()
    found = EventPage([], end if after is None else after, caught_up=False)
    owner_of, size = functools.cache(reader.owner_of), 0
    with closing(_after(reader, found.next, end)) as events:
        for count, (event, event_size) in enumerate(events, 1):
            if viewer.sees(event) and wanted.passes(event, owner_of):
                found.events.append(viewer.version_of(event, owner_of))
                size += event_size
            found.next = event.seq
            is_full = len(found.events) >= limit or size >= MAX_PAGE_BYTES or count >= MAX_SCANNED
            if is_full or event.seq >= end:  # The views know no job of a later event.
                break
    found.caught_up = found.next >= end
    return found


def _after(reader: Reader, seq: int, end: int) -> Generator[tuple[Event, int], None, None]:
    if seq >= end:
        return
    if (recent := reader.recent.after(seq, end)) is not None:
        yield from recent
    else:
        yield from ((event, len(record)) for event, record in read_events(reader.log, seq))
