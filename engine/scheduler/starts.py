"""What a pass proposes and promises."""

from collections.abc import Callable
from typing import NamedTuple

from rota.engine.scheduler.placement import Part, RoomOn
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.victims import Victim
from rota.engine.syntax.features import Choice


class Start(NamedTuple):
    """A proposal to start an entry's first ready task now. The engine checks it."""

    entry: Entry
    parts: list[Part]
    time_limit_s: int | None
    victims: tuple[Victim, ...] = ()
    """The engine preempts them. If any has yet to end, the room is held until a later pass."""


class Terms(NamedTuple):
    """What binds a job besides the room on nodes."""

    place: Callable[[Choice, int, RoomOn, int], list[Part] | None]
    """By one choice, among these nodes with that room, for a start at that time."""
    not_before: Callable[[int], int] | None = None
    """The first start that is allowed, from a time on."""
    idle_room: RoomOn | None = None
    """What an idle node could give it, if that is not everything."""


class Slot(NamedTuple):
    """A promise, for the length of one pass."""

    entry: Entry
    start_us: int
    end_us: int
    parts: list[Part]

    @property
    def holdings(self) -> list[tuple[int, int]]:
        """What it takes of each node and licence pool."""
        on_nodes = [(part.node, part.vector) for part in self.parts]
        return on_nodes + self.entry.candidate.shape.pool_needs
