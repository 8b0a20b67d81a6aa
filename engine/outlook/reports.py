"""What `rota limits` and `rota nodes --topology` show."""

from collections.abc import Iterator

from msgspec import Struct

from rota.engine.scheduler.capacity import Capacity
from rota.engine.scheduler.limits.meters import Meter, Meters
from rota.engine.scheduler.limits.rules import TOGETHER, Cap
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.topology import Domain
from rota.engine.syntax import hostlist
from rota.events.model import CPUS
from rota.projections.state import State


class LimitUse(Struct):
    """One counter. A dimension is null unless the rule counts each of its members apart."""

    name: str
    resource: str
    used: int
    cap: int | str
    """As it was written, for a percentage of each host while no host is in use."""
    user: str | None = None
    project: str | None = None
    partition: str | None = None
    host: str | None = None


class Branch(Struct):
    """A switch or a block."""

    name: str
    nodes: str
    joined: int
    up: int
    cpus: int
    free_cpus: int
    children: list["Branch"]


def limit_use(state: State, user: str | None = None) -> list[LimitUse]:
    """Every counter in use, and a line for each other cap. With a user, those that bear on them."""
    site = Site(state.cluster.config, state.nodes.values())
    meters = Capacity(site, state, Meters(site)).meters
    in_use: dict[Cap, list[LimitUse]] = {}
    for meter in meters:
        if user is None or meter.key[0] in (None, user):
            in_use.setdefault(meter.cap, []).extend(_counters(site, meter))
    rows = []
    for rule in meters.rules:
        for cap in rule.caps if user is None or rule.users.matches(user) else ():
            most = cap.written if rule.per_host else cap.most[TOGETHER]
            rows += sorted(
                in_use.get(cap) or [LimitUse(rule.name, cap.resource, 0, most)], key=_order
            )
    return rows


def _counters(site: Site, meter: Meter) -> Iterator[LimitUse]:
    cap = meter.cap
    user, project, partition = meter.key
    for place, used in meter.used.items():
        host = None if place == TOGETHER else site.machines[place].name
        yield LimitUse(
            cap.rule.name, cap.resource, used, cap.most[place], user, project, partition, host
        )


def _order(row: LimitUse) -> tuple[object, ...]:
    return (
        row.user or "",
        row.project or "",
        row.partition or "",
        hostlist.natural_order(row.host or ""),
    )


def branches(state: State) -> list[Branch]:
    """The roots of the topology. Nodes that it does not list come last, under no name."""
    site = Site(state.cluster.config, state.nodes.values())
    capacity = Capacity(site, state, Meters(site))
    drawn: set[Domain] = set()

    def branch(domain: Domain) -> Branch:
        joined = [site.numbers[host] for host in domain.hosts if host in site.numbers]
        up = [node for node in joined if capacity.up >> node & 1]
        # A switch with several parents is opened up only under the first.
        children = () if domain in drawn else domain.children
        drawn.add(domain)
        return Branch(
            domain.name,
            hostlist.compress(sorted(domain.hosts, key=hostlist.natural_order)),
            len(joined),
            len(up),
            sum(site.machines[node].resources[CPUS] for node in joined),
            sum(site.space.amount(capacity.free[node], CPUS) for node in up),
            list(map(branch, children)),
        )

    roots = site.topology.roots
    rest = frozenset(site.numbers).difference(*(root.hosts for root in roots))
    return [branch(root) for root in roots + [Domain("", 0, rest)] * bool(rest)]
