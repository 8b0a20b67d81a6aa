"""The room on every node from now on, and the search for the earliest time that a shape fits.

Each node has a timeline: the instants at which its room changes. For the search, all timelines lie
end to end in one NumPy array, so that it costs a few array operations whatever the shape.
"""

import copy
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rota.engine.scheduler.placement import Part, RoomOn, place_anywhere, place_as
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.starts import Terms
from rota.engine.scheduler.vectors import NEVER
from rota.engine.syntax.features import Choice

T = TypeVar("T")
Array = NDArray[Any]

# Where a topology or a limit on hosts refuses instant after instant, the search then skips ever
# more of them. The slot that it finds may be later than the earliest.
_INSTANTS_TRIED_IN_TURN = 64


class Timeline(NamedTuple):
    """Never changed in place, so plans share the timelines that they have not touched."""

    times_us: list[int]
    rooms: list[int]
    """`rooms[i]` holds from `times_us[i]` until the next time, and the last one for ever."""


class Windows(NamedTuple):
    """For each spell in which a need is met: its node, and the first and last possible start."""

    nodes: Array
    firsts_us: Array
    lasts_us: Array
    pairs: Array
    edges: Array
    """Each window lies in the plan's arrays between that pair of these."""

    def after(self, from_us: int) -> "Windows":
        kept = self.lasts_us >= from_us
        firsts_us = np.maximum(self.firsts_us[kept], from_us)
        return Windows(
            self.nodes[kept], firsts_us, self.lasts_us[kept], self.pairs[kept], self.edges
        )


class Plan:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._timelines = [Timeline([0], [capacity]) for capacity in site.capacity]
        self._changed: set[int] = set()
        self._lay_out()

    def copy(self) -> "Plan":
        self._sync()
        twin = copy.copy(self)
        twin._timelines, twin._changed = self._timelines.copy(), set()
        twin._times, twin._rooms = self._times.copy(), self._rooms.copy()
        return twin

    def set_timeline(self, node: int, timeline: Timeline) -> None:
        self._timelines[node] = timeline
        self._changed.add(node)

    def room(self, node: int, start_us: int, end_us: int) -> int:
        """What stays free throughout."""
        times, rooms = self._timelines[node]
        spell = rooms[bisect_right(times, start_us) - 1 : bisect_left(times, end_us)]
        return reduce(self._site.space.lesser, spell)

    def take(self, node: int, start_us: int, end_us: int, vector: int) -> None:
        self._alter(node, start_us, end_us, vector, self._site.space.minus)

    def give_back(self, node: int, start_us: int, end_us: int, vector: int) -> None:
        """Only what was taken."""
        plus = partial(self._site.space.plus, most=self._site.capacity[node])
        self._alter(node, start_us, end_us, vector, plus)

    def _alter(
        self, node: int, start_us: int, end_us: int, vector: int, combine: Callable[[int, int], int]
    ) -> None:
        times, rooms = map(list.copy, self._timelines[node])
        for time_us in (start_us, end_us):
            at = bisect_right(times, time_us)
            if times[at - 1] != time_us:
                times.insert(at, time_us)
                rooms.insert(at, rooms[at - 1])
        for at in range(bisect_left(times, start_us), bisect_left(times, end_us)):
            rooms[at] = combine(rooms[at], vector)
        self.set_timeline(node, Timeline(times, rooms))

    def earliest(
        self,
        shape: Shape,
        nodes: int,
        from_us: int,
        duration_us: int,
        terms: Terms | None = None,
    ) -> tuple[int, list[Part]] | None:
        self._sync()
        options = (
            self._earliest_as(shape, choice, nodes, from_us, duration_us, terms)
            for choice in shape.choices
        )
        return min(filter(None, options), key=lambda option: option[0], default=None)

    def _earliest_as(
        self,
        shape: Shape,
        choice: Choice,
        nodes: int,
        from_us: int,
        duration_us: int,
        terms: Terms | None,
    ) -> tuple[int, list[Part]] | None:
        placer, not_before, idle_room = terms or (None, None, None)
        demands = _demands(shape, choice, nodes, idle_room)
        if not demands:
            return None
        spells = [
            self._windows(need, whole, among, from_us, duration_us)
            for need, whole, among, _ in demands
        ]
        counts = [count for *_, count in demands]
        start_us = _first_met(spells, counts)
        while not_before and start_us < NEVER and (later_us := not_before(start_us)) > start_us:
            spells = [each.after(later_us) for each in spells]
            start_us = _first_met(spells, counts)
        if start_us >= NEVER:
            return None

        def attempt(start_us: int) -> tuple[int, list[Part]] | None:
            hosts = np.zeros(len(self._timelines), bool)
            for each in spells:
                hosts[each.nodes[(each.firsts_us <= start_us) & (start_us <= each.lasts_us)]] = True
            among = int.from_bytes(np.packbits(hosts, bitorder="little").tobytes(), "little")
            room_on = partial(self.room, start_us=start_us, end_us=start_us + duration_us)
            if placer:
                parts = placer(choice, among, room_on, start_us)
            else:
                parts = place_as(shape, choice, among, room_on)
            return (start_us, parts) if parts else None

        if found := attempt(start_us):  # As nearly always.
            return found
        # Enough windows are open, yet it cannot be placed. Any change within a window may help,
        # and after the last change of all, nothing is in its way that ever ends.
        changes = [self._changes_within(each) for each in spells]
        last_us = self._times.max(where=self._times < NEVER, initial=0)
        changes_us = np.concatenate([*changes, [last_us]])
        instants_us = _met(changes_us[changes_us > start_us], spells, counts)
        return _first_success(attempt, instants_us[np.diff(instants_us, prepend=0) > 0].tolist())

    def _changes_within(self, windows: Windows) -> Array:
        """The instants at which a node's room changes while it has a window open."""
        starts = windows.edges[2 * windows.pairs]
        sizes = windows.edges[2 * windows.pairs + 1] - starts
        at = np.arange(sizes.sum()) + np.repeat(starts - sizes.cumsum() + sizes, sizes)
        times = self._times[at]
        within: Array = times[times <= np.repeat(windows.lasts_us, sizes)]
        return within

    def _windows(
        self, need: int, whole: int, nodes: int, from_us: int, duration_us: int
    ) -> Windows:
        guard = self._site.space.guard
        spare = self._rooms - need
        spare &= guard
        fits = spare == guard
        if whole:
            fits &= (self._rooms ^ self._capacities) & whole == 0
        # Padding never fits, so edges come in pairs and no window runs into the next node.
        edges = (fits[1:] != fits[:-1]).nonzero()[0] + 1
        owners, times = self._owners[edges[::2]], self._times[edges]
        firsts, lasts = np.maximum(times[::2], from_us), times[1::2] - duration_us
        usable = ((firsts <= lasts) & _flags(nodes, len(self._timelines))[owners]).nonzero()[0]
        return Windows(owners[usable], firsts[usable], lasts[usable], usable, edges)

    def _sync(self) -> None:
        starts = self._starts
        if any(len(self._timelines[n].rooms) >= starts[n + 1] - starts[n] for n in self._changed):
            self._lay_out()
            return
        guard = self._site.space.guard
        for node in self._changed:
            times, rooms = self._timelines[node]
            start, stop = starts[node], starts[node + 1]
            padding = stop - start - len(rooms)
            self._times[start:stop] = times + [NEVER] * padding
            self._rooms[start:stop] = rooms + [0] * padding
            self._rooms[start:stop] |= guard
        self._changed.clear()

    def _lay_out(self) -> None:
        site = self._site
        times, rooms, self._starts = [NEVER], [0], [1]
        for timeline in self._timelines:
            padding = 8 + len(timeline.rooms) // 4
            times += timeline.times_us + [NEVER] * padding
            rooms += timeline.rooms + [0] * padding
            self._starts.append(len(rooms))
        # A site with very many kinds of resource outgrows a machine word: slower, but the same.
        kind = np.int64 if site.space.bits < 64 else object
        sizes = np.diff([0, *self._starts])
        self._times = np.array(times, np.int64)
        self._rooms = np.array(rooms, kind) | site.space.guard
        self._owners = np.repeat(np.arange(-1, len(self._timelines)), sizes)
        self._capacities = np.repeat(np.array([0, *site.capacity], kind), sizes)
        self._changed = set()


@lru_cache(maxsize=4096)
def _demands(
    shape: Shape, choice: Choice, nodes: int, idle_room: RoomOn | None
) -> list[tuple[int, int, int, int]]:
    """What must hold at one moment, as (need, whole fields, among which nodes, on how many).

    A job that could be spread in many ways is planned in the way that it would take on idle nodes.
    """
    nodes &= choice.nodes & shape.nodes
    parts = place_anywhere(shape, choice, nodes, idle_room or shape.site.capacity.__getitem__)
    if parts is None:
        return []
    demands = []
    count = 0
    for units, more in sorted(Counter(part.units for part in parts).items(), reverse=True):
        count += more
        demands.append((shape.need(units), shape.whole, nodes, count))
    smallest = demands[-1][0]
    demands += [(smallest, shape.whole, nodes & group, quota) for group, quota in choice.quotas]
    return demands + [(need, 0, 1 << pool, 1) for pool, need in shape.pool_needs]


def _first_met(spells: list[Windows], counts: list[int]) -> int:
    if counts == [1]:
        return int(spells[0].firsts_us.min(initial=NEVER))
    starts_us = _met(np.concatenate([each.firsts_us for each in spells]), spells, counts)
    return int(starts_us[0]) if len(starts_us) else NEVER


def _first_success(attempt: Callable[[int], T | None], instants_us: list[int]) -> T | None:
    at, failed = 0, -1
    while at < len(instants_us):
        if attempt(instants_us[at]):
            at = bisect_left(instants_us, True, failed + 1, at, key=lambda t: bool(attempt(t)))
            return attempt(instants_us[at])
        step = 1 if at < _INSTANTS_TRIED_IN_TURN else at // 8
        at, failed = max(at + 1, min(at + step, len(instants_us) - 1)), at
    return None


def _met(instants_us: Array, spells: list[Windows], counts: list[int]) -> Array:
    """Those of the instants, ascending, at which each demand has its count of open windows."""
    starts = np.sort(instants_us)
    for each, count in zip(spells, counts, strict=True):
        opened = np.sort(each.firsts_us).searchsorted(starts, "right")
        closed = np.sort(each.lasts_us).searchsorted(starts, "left")
        starts = starts[opened - closed >= count]
    return starts


@lru_cache(maxsize=256)
def _flags(nodes: int, count: int) -> Array:
    packed = np.frombuffer(nodes.to_bytes(count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(bool)
