"""What the running jobs use of each cap, and which caps bear on a job."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from rota.engine.scheduler.limits.rules import JOBS, TOGETHER, Cap, Owner, Rule
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.vectors import members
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
    local: tuple[Meter, ...]
    """Those that may be met by a choice of nodes."""
    nodes: int
    """Where its part alone is within every cap."""
    stakes: int
    too_low: str
    """The name of a limit that it would exceed even on an idle cluster."""


def charges(meters: Iterable[Meter], holdings: list[tuple[int, int]]) -> list[Charge]:
    return [(meter, *charge) for meter in meters for charge in meter.cap.charges(holdings)]


class Meters:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.rules = [Rule(site, at) for at in range(len(site.config.limits))]
        self._meters: dict[tuple[Cap, tuple[str | None, ...]], Meter] = {}
        self._charged: dict[int, list[Charge]] = {}
        self.of = lru_cache(maxsize=65_536)(self._of)
        self._least = lru_cache(maxsize=65_536)(self._least_total)
        self._too_tight = lru_cache(maxsize=65_536)(self._hosts_too_tight)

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
        reach = nodes | shape.pools
        meters = tuple(meter for meter in self.of(owner) if meter.cap.nodes & reach)
        certain, local, usable, stakes, too_low = [], [], nodes, 0, ""
        for meter in meters:
            cap = meter.cap
            stakes |= cap.rule.stake
            if cap.nodes & shape.pools:
                certain.append((meter, shape.licenses[cap.resource]))
                continue
            is_everywhere = not cap.rule.per_host and not nodes & ~cap.nodes
            if is_everywhere and (least := self._least(cap.resource, shape)):
                certain.append((meter, least))
            if not is_everywhere or cap.resource in self._site.gpu_types:
                local.append(meter)
                usable &= ~self._too_tight(cap, shape)
                if usable.bit_count() < shape.layout.min_nodes:
                    too_low = too_low or cap.rule.name
        for meter, least in certain:
            too_low = meter.cap.rule.name if least > meter.cap.most[TOGETHER] else too_low
        if not meters:
            return None
        return Allowance(meters, tuple(certain), tuple(local), usable, stakes, too_low)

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

    def _hosts_too_tight(self, cap: Cap, shape: Shape) -> int:
        tight = 0
        for capacity, alike in self._site.kinds.items():
            if nodes := alike & cap.nodes & shape.nodes:
                place = next(members(nodes)) if cap.rule.per_host else TOGETHER
                least = shape.least_need & ~shape.whole | capacity & shape.whole
                tight |= nodes if cap.amount(least) > cap.most[place] else 0
        return tight
