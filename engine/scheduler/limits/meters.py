"""What the running jobs use of each cap, and which caps bear on a job."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from rota.engine.scheduler.limits.rules import JOBS, TOGETHER, Cap, Owner, Rule
from rota.engine.scheduler.placement import RoomOn
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.vectors import members
from rota.events.model import CPUS, GPU
from rota.projections.state import Run


@dataclass(eq=False, slots=True)
class Meter:
    """One cap, for those whom it counts together. It is made on first use."""

    cap: Cap
    key: tuple[str | None, ...]
    used: dict[int, int] = field(default_factory=dict)
    """By place. No zeros."""
    runs: dict[int, dict[int, tuple[Run, int]]] = field(default_factory=dict)
    """By place and task id: the run and its charge."""

    def spare(self, place: int) -> int:
        return self.cap.most[place] - self.used.get(place, 0)


Charge = tuple[Meter, int, int]
"""A meter, a place and an amount."""


class Allowance(NamedTuple):
    """The meters of one candidate."""

    meters: tuple[Meter, ...]
    certain: tuple[tuple[Meter, int], ...]
    """Those that it is charged to wherever it goes, with the least that it would be charged."""
    local: tuple[tuple[Meter, int], ...]
    """Those that may be met by a choice of nodes, with the most that one node would be charged."""
    variable: tuple[Meter, ...]
    """Those over several hosts whose charge is known only once it is placed."""
    nodes: int
    """Where its part alone is within every cap."""
    idle_room: RoomOn | None
    """What an idle node could give it, if caps on hosts make it spread further."""
    stakes: int
    too_low: str
    """The name of a limit that it would exceed even on an idle cluster."""


class _Bearing(NamedTuple):
    """Of one cap on one shape among some nodes, whoever asks."""

    least: int
    """0 unless it is certain."""
    most_per_node: int
    """0 unless it is local."""
    is_variable: bool
    too_tight: int = 0
    """The nodes on which even its smallest part is too much."""
    spreads: bool = False


def charges(meters: Iterable[Meter], holdings: list[tuple[int, int]]) -> list[Charge]:
    nodes = sum([1 << node for node, _ in holdings])
    return [
        (meter, *charge)
        for meter in meters
        if meter.cap.nodes & nodes
        for charge in meter.cap.charges(holdings)
    ]


class Meters:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.rules = [Rule(site, at) for at in range(len(site.config.limits))]
        self._meters: dict[tuple[Cap, tuple[str | None, ...]], Meter] = {}
        self._charged: dict[int, list[Charge]] = {}
        self.of = lru_cache(maxsize=65_536)(self._of)
        self._bearing = lru_cache(maxsize=2**17)(self._work_out_bearing)
        self._idle_room = lru_cache(maxsize=256)(self._room_under)

    def __iter__(self) -> Iterator[Meter]:
        return iter(self._meters.values())

    def _of(self, owner: Owner) -> tuple[Meter, ...]:
        keys = [
            (cap, rule.key(owner))
            for rule in self.rules
            if rule.matches(owner)
            for cap in rule.caps
        ]
        return tuple(self._meters.setdefault(key, Meter(*key)) for key in keys)

    def add(self, run: Run, owner: Owner, holdings: list[tuple[int, int]]) -> list[Charge]:
        charged = self._charged[run.task_id] = charges(self.of(owner), holdings)
        for meter, place, amount in charged:
            meter.used[place] = meter.used.get(place, 0) + amount
            meter.runs.setdefault(place, {})[run.task_id] = (run, amount)
        return charged

    def charged_to(self, run: Run) -> list[Charge]:
        return self._charged.get(run.task_id, [])

    def remove(self, run: Run) -> None:
        for meter, place, amount in self._charged.pop(run.task_id, ()):
            meter.used[place] -= amount
            del meter.runs[place][run.task_id]
            if not meter.runs[place]:
                del meter.used[place], meter.runs[place]

    def allowance(self, owner: Owner, shape: Shape, nodes: int) -> Allowance | None:
        """None if no cap bears on a job of this shape among these nodes."""
        bearings = {
            meter: bearing
            for meter in self.of(owner)
            if (bearing := self._bearing(meter.cap, shape, nodes))
        }
        if not bearings:
            return None
        stakes, too_low = 0, ""
        for meter, bearing in bearings.items():
            stakes, nodes = stakes | meter.cap.rule.stake, nodes & ~bearing.too_tight
            is_over = bearing.least and bearing.least > meter.cap.most[TOGETHER]
            if is_over or nodes.bit_count() < shape.layout.min_nodes:
                too_low = too_low or meter.cap.rule.name
        ceilings = tuple(meter.cap for meter, each in bearings.items() if each.spreads)
        return Allowance(
            tuple(bearings),
            tuple((meter, each.least) for meter, each in bearings.items() if each.least),
            tuple((m, each.most_per_node) for m, each in bearings.items() if each.most_per_node),
            tuple(meter for meter, each in bearings.items() if each.is_variable),
            nodes,
            self._idle_room(ceilings) if ceilings else None,
            stakes,
            too_low,
        )

    def _work_out_bearing(self, cap: Cap, shape: Shape, nodes: int) -> _Bearing | None:
        site, layout = self._site, shape.layout
        if cap.nodes & shape.pools:
            return _Bearing(shape.licenses[cap.resource], 0, False)
        most = cap.amount(shape.need(shape.most_per_node))
        if is_elastic := self._is_elastic(cap, shape):
            most = cap.amount(-1)
        if not (most and cap.nodes & nodes):
            return None
        is_everywhere = not cap.rule.per_host and not nodes & ~cap.nodes
        least = self._least_total(cap.resource, shape) if is_everywhere else 0
        is_exact = least == (1 if cap.resource == JOBS else most * layout.max_nodes)
        is_variable = not cap.rule.per_host and (is_elastic or not is_exact)
        if is_everywhere and cap.resource not in site.gpu_types:
            return _Bearing(least, 0, is_variable)
        too_tight, spreads = 0, False
        for capacity, alike in site.kinds.items():
            if among := alike & cap.nodes & nodes:
                allowed = cap.most[next(members(among)) if cap.rule.per_host else TOGETHER]
                smallest = shape.least_need & ~shape.whole | capacity & shape.whole
                too_tight |= among if cap.amount(smallest) > allowed else 0
                spreads |= cap.rule.per_host and cap.amount(smallest) <= allowed < most
        return _Bearing(least, most, is_variable, too_tight, spreads and not is_elastic)

    def _is_elastic(self, cap: Cap, shape: Shape) -> bool:
        """Whether it takes of that resource whatever the node has."""
        site = self._site
        return bool(
            cap.mask & shape.whole
            or (cap.resource == CPUS and shape.whole & site.cpu_mask)
            or (cap.resource in site.gpu_types and shape.least_need & site.space.masks[GPU])
        )

    def _room_under(self, caps: tuple[Cap, ...]) -> RoomOn:
        space, rooms = self._site.space, self._site.capacity.copy()
        for cap in caps:
            for node in members(cap.nodes):
                excess = max(0, cap.amount(rooms[node]) - cap.most[node])
                rooms[node] -= space.pack({cap.resource: excess})
        return rooms.__getitem__

    def _least_total(self, resource: str, shape: Shape) -> int:
        """However the job is spread."""
        layout, space = shape.layout, self._site.space
        if resource == JOBS:
            return 1
        if resource not in space.masks:
            return 0
        if shape.whole & space.masks[resource]:
            kinds = [kind for kind, nodes in self._site.kinds.items() if nodes & shape.nodes]
            return layout.min_nodes * min(space.amount(kind, resource) for kind in kinds)
        return max(
            layout.amounts(layout.units).get(resource, 0),
            layout.amounts(layout.fewest_per_node).get(resource, 0) * layout.min_nodes,
        )
