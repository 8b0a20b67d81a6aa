"""The ways in which a job may run: one for each partition, QOS, reservation and preference."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine.scheduler import wording
from rota.engine.scheduler.calendar import Calendar, admits, longest_gap_us, next_window
from rota.engine.scheduler.capacity import UNLIMITED_US
from rota.engine.scheduler.denials import Obstacle, denials, size_cap_s
from rota.engine.scheduler.limits.meters import Allowance, Meters
from rota.engine.scheduler.limits.rules import Owner
from rota.engine.scheduler.placement import place_somewhere
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.site import Site, destinations
from rota.engine.scheduler.vectors import NEVER, members
from rota.engine.syntax import features
from rota.events.config import PartitionConfig, QosConfig
from rota.events.model import MINUTE_US, SECOND_US, Demand, JobSpec, Reservation
from rota.projections.state import Job


class Ask(NamedTuple):
    """All of a job that decides where and for how long it may run."""

    user: str
    account: str
    demand: Demand
    partitions: tuple[str, ...]
    qos: tuple[str, ...]
    reservations: tuple[str, ...]
    time_limit_s: int | None
    time_min_s: int | None
    deadline_us: int | None
    routed_to: str

    @classmethod
    def of_job(cls, job: Job) -> "Ask":
        return cls.of(job.user, job.spec, job.routed_to)

    @classmethod
    def of(cls, user: str, spec: JobSpec, routed_to: str = "") -> "Ask":
        return cls(
            user,
            spec.account,
            spec.demand,
            spec.partitions,
            spec.qos,
            spec.reservations,
            spec.time_limit_s,
            spec.time_min_s,
            spec.deadline_us,
            routed_to,
        )

    @property
    def least_s(self) -> int:
        """The shortest limit that it accepts. A default limit may be cut to one minute."""
        return self.time_min_s or self.time_limit_s or 60

    @property
    def latest_start_us(self) -> int:
        return NEVER if self.deadline_us is None else self.deadline_us - self.least_s * SECOND_US


@dataclass(eq=False, slots=True)
class Candidate:
    ask: Ask
    origin: PartitionConfig
    """The partition that it was submitted to."""
    partition: PartitionConfig
    """Where it would run: another one, if its origin routes."""
    qos: QosConfig
    reservation: Reservation | None
    preferred: bool
    shape: Shape
    nodes: int
    limit_s: int | None
    tie_break: tuple[int, int, int, int, int]
    allowance: Allowance | None = None
    """The limits that bear on it."""
    stakes: int = 0
    """The nodes, licences and limits that it competes for."""

    @property
    def route(self) -> tuple[PartitionConfig, ...]:
        return (self.origin,) if self.origin is self.partition else (self.origin, self.partition)

    def compact_until_us(self, job: Job) -> int:
        """Until then it holds out for its `--switches`."""
        demand, config = self.ask.demand, self.shape.site.config
        if not (demand.switches and config.switches):
            return 0
        most_s = config.topology.max_switch_wait_s
        wait_s = most_s if demand.switch_wait_s is None else min(demand.switch_wait_s, most_s)
        return job.eligible_us + wait_s * SECOND_US

    def most_leaves(self, job: Job, start_us: int) -> int:
        switches = self.ask.demand.switches
        return switches if switches and start_us < self.compact_until_us(job) else 0

    def longest_us(self, start_us: int) -> int:
        """Its time limit if it starts then: cut to its deadline, and to its reservation's end."""
        longest_us = self.limit_s * SECOND_US if self.limit_s else UNLIMITED_US
        end_us = self.ask.deadline_us or NEVER
        own = self.reservation
        if own and not own.flex and not self.ask.time_limit_s:
            window = next_window(own, start_us + MINUTE_US - 1)
            if window is not None:
                start_us, end_us = max(start_us, window.start_us), min(end_us, window.end_us)
        if start_us + longest_us <= end_us:
            return longest_us
        return max(1, (end_us - start_us) // MINUTE_US) * MINUTE_US

    def shortest_us(self, start_us: int) -> int:
        if self.ask.time_min_s:
            return self.ask.time_min_s * SECOND_US
        return self.longest_us(start_us)

    @property
    def latest_start_us(self) -> int:
        return self.ask.latest_start_us

    @property
    def may_be_unlimited(self) -> bool:
        return self.limit_s is None and self.ask.deadline_us is None


class Options(NamedTuple):
    candidates: list[Candidate]
    obstacles: list[Obstacle]
    """Why the other combinations can never run, as things are configured."""


class _Variant(NamedTuple):
    uses_prefer: bool
    reboots: bool


class Catalogue:
    """Works out a job's candidates, and remembers the latest."""

    def __init__(self, site: Site, reservations: Iterable[Reservation]) -> None:
        self.site = site
        self.calendar = Calendar(site, reservations)
        self.meters = Meters(site)
        self.options = lru_cache(maxsize=1024)(self._options)
        self._shape = lru_cache(maxsize=16_384)(lambda *key: Shape(site, *key))
        self._fits_idle = lru_cache(maxsize=16_384)(
            lambda shape, nodes: bool(place_somewhere(shape, nodes, site.capacity.__getitem__))
        )

    def fits_idle(self, shape: Shape, nodes: int) -> bool:
        return self._fits_idle(shape, nodes)

    def _options(self, ask: Ask) -> Options:
        """Raises Refusal if the demand itself is at fault."""
        variants = self._variants(ask)
        for variant in variants:
            self._shape(ask.demand, variant.uses_prefer, None, variant.reboots, None)
        options = Options([], list(self._missing(ask)))
        qos_list = [self.site.qos[name] for name in sorted(ask.qos & self.site.qos.keys())]
        qos_list.sort(key=lambda qos: -qos.priority)
        for (at, route), (qos_at, qos), (listed_at, reservation), variant in itertools.product(
            enumerate(self._routes(ask)),
            enumerate(qos_list),
            enumerate(self._reservations(ask)),
            variants,
        ):
            origin, partition = route
            preferred = variant != variants[0]
            nodes = self.site.partition_nodes[partition.name]
            if reservation and not reservation.flex:
                nodes &= self.calendar.nodes[reservation.name]
            node_cap = _least(origin.max_nodes, partition.max_nodes, qos.max_nodes)
            shape = self._shape_in(route, ask.demand, variant, node_cap, nodes)
            limit_s = ask.time_limit_s
            if limit_s is None:
                limit_s = _least(
                    origin.default_time_s or partition.default_time_s,
                    *(each.max_time_s for each in (origin, partition, qos)),
                    size_cap_s(origin, partition, shape),
                )
            order = (
                reservation.start_us if reservation else 0,
                listed_at,
                -variants.index(variant),
                qos_at,
                at,
            )
            candidate = Candidate(
                ask, *route, qos, reservation, preferred, shape, nodes, limit_s or None, order
            )
            obstacles = [*denials(self.site, candidate), *self._misfits(candidate)]
            if not obstacles:
                candidate.nodes &= shape.nodes
                caps = candidate.allowance = self._allowance(candidate)
                candidate.stakes = candidate.nodes | shape.pools | (caps.stakes if caps else 0)
                options.candidates.append(candidate)
            elif not preferred and (ask.reservations or not reservation):
                options.obstacles.extend(
                    each for each in obstacles if each not in options.obstacles
                )
        return options

    def _shape_in(
        self,
        route: tuple[PartitionConfig, PartitionConfig],
        demand: Demand,
        variant: _Variant,
        node_cap: int | None,
        nodes: int,
    ) -> Shape:
        """A job that can be small by the calendar's measure never spreads beyond that."""
        demand, cpu_set = (
            _demand_in(*route, demand),
            self.site.cpu_sets.resource_of.get(route[1].name),
        )
        shape = self._shape(demand, variant.uses_prefer, node_cap, variant.reboots, cpu_set)
        small = self.site.config.calendar.small_job_nodes
        if shape.layout.min_nodes <= small < shape.layout.max_nodes:
            compact = self._shape(demand, variant.uses_prefer, small, variant.reboots, cpu_set)
            return compact if self.fits_idle(compact, nodes) else shape
        return shape

    def _routes(self, ask: Ask) -> list[tuple[PartitionConfig, PartitionConfig]]:
        """From where it was submitted to where it may run."""
        config, partitions = self.site.config, self.site.partitions
        origins = [partitions[name] for name in sorted(ask.partitions & partitions.keys())]
        routes = [(origin, each) for origin in origins for each in destinations(config, origin)]
        if ask.routed_to and config.scheduler.restart_action != "resubmit":
            return [route for route in routes if route[1].name == ask.routed_to] or routes
        return routes

    def _allowance(self, candidate: Candidate) -> Allowance | None:
        ask, name = candidate.ask, candidate.partition.name
        is_rerun = ask.routed_to == name and self.site.config.scheduler.restart_action == "rerun"
        if is_rerun or not self.meters.rules:
            return None
        owner = Owner(ask.user, ask.account, name)
        return self.meters.allowance(owner, candidate.shape, candidate.nodes)

    def _variants(self, ask: Ask) -> list[_Variant]:
        """The first holds its place in line. Each later one is better, but for now or never."""
        variants = [_Variant(False, False)]
        if self.site.changeable.intersection(features.names_in(ask.demand.constraint)) and (
            {ask.user, "all"} & set(self.site.config.access.may_reboot)
        ):
            variants.insert(0, _Variant(False, reboots=True))
        return variants + [_Variant(True, False)] * bool(ask.demand.prefer)

    def _missing(self, ask: Ask) -> Iterator[Obstacle]:
        for reason, kind, field, known in (
            ("PartitionConfig", "partition", "partitions", self.site.partitions),
            ("InvalidQOS", "QOS", "qos", self.site.qos),
            ("ReservationDeleted", "reservation", "reservations", self.calendar.reservations),
        ):
            for name in getattr(ask, field):
                if name not in known:
                    yield Obstacle(reason, f"{kind} {name} no longer exists", field)

    def _reservations(self, ask: Ask) -> list[Reservation | None]:
        known = self.calendar.reservations
        if ask.reservations:
            return [known[name] for name in dict.fromkeys(ask.reservations) if name in known]
        magnets = (each for each in known.values() if each.magnetic)
        return [None, *(each for each in magnets if admits(each, ask.user, ask.account))]

    def _misfits(self, candidate: Candidate) -> Iterator[Obstacle]:
        shape, own, nodes = candidate.shape, candidate.reservation, candidate.nodes
        ask = candidate.ask
        least_us = (ask.time_min_s or candidate.limit_s or 0) * SECOND_US or UNLIMITED_US
        confined = own is not None and not own.flex
        if own and confined and min(ask.least_s, candidate.limit_s or NEVER) > own.duration_s:
            text = f"reservation {own.name} lasts only {wording.duration(own.duration_s)}"
            yield Obstacle("Reservation", text, "reservations")
        reasons = wording.unsuitable_nodes(shape, nodes) if nodes & ~shape.nodes else []
        usable = nodes & shape.nodes
        for rival in self.calendar.rivals(own, usable) if not confined else ():
            closed, gap_us = usable & self.calendar.nodes[rival.name], longest_gap_us(rival)
            if closed and not ask.deadline_us and least_us > gap_us:
                usable &= ~closed
                limit = f"a time limit of at most {wording.duration(gap_us // SECOND_US)}"
                verb = f"reserved {rival.repeat} by {rival.name}, so it needs {limit}"
                reasons.append(wording.nodes_that(closed, f"is {verb}", f"are {verb}"))
        if self.fits_idle(shape, usable):
            return
        if usable:
            units = sum(shape.units_in(node, self.site.capacity[node]) for node in members(usable))
            room = f"room for {wording.count(units * shape.layout.tasks_per_unit, 'task')} in all"
            reasons.append(wording.nodes_that(usable, f"has {room}", f"have {room}"))
            if apart := wording.too_far_apart(shape, usable, self.site.capacity.__getitem__):
                reasons[-1] = apart
        where = f"partition {candidate.partition.name}"
        where += f" and reservation {own.name}" if own and confined else ""
        found = ", ".join(reasons) or "no node has joined"
        yield Obstacle("PartitionConfig", f"it needs {wording.need(shape)}; in {where}, {found}")


def _least(*caps: int | None) -> int | None:
    return min(filter(None, caps), default=None)


def _demand_in(origin: PartitionConfig, partition: PartitionConfig, demand: Demand) -> Demand:
    memory = (demand.memory_per_node_mib, demand.memory_per_cpu_mib, demand.memory_per_gpu_mib)
    default_mib = origin.default_memory_per_cpu_mib or partition.default_memory_per_cpu_mib
    if default_mib and memory == (None, None, None):
        demand = replace(demand, memory_per_cpu_mib=default_mib)
    return replace(demand, exclusive=True) if partition.exclusive else demand
