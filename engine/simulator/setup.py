"""What a trace runs on: one pool of processors, or the nodes and partitions of a site."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine.simulator.swf import TraceJob
from rota.engine.syntax import hostlist, unknown
from rota.errors import RotaError
from rota.events.config import Almanac, Config, HealthConfig, ScriptsConfig
from rota.events.model import Demand, Hardware, JobSpec

_ANY_MEMORY_MIB = 10**9
_MAX_TIME_LIMIT_S = 10**9


class Route(NamedTuple):
    partition: str = ""
    qos: str = ""


class Setup(NamedTuple):
    config: Config
    machines: Mapping[str, Hardware]
    is_pool: bool
    routes: Mapping[int, Route] = {}
    """By the trace's queue number."""
    almanac: Almanac = Almanac()

    @property
    def cpus(self) -> int:
        return sum(machine.cpus for machine in self.machines.values())

    def spec(self, job: TraceJob, names_project: bool) -> JobSpec:
        account = f"group{job.group}" if names_project else ""
        route = self.routes.get(job.queue, Route())
        return _spec(job.cpus, job.request_s, account, route, self.is_pool)


@cache
def _spec(cpus: int, request_s: int, account: str, route: Route, is_pool: bool) -> JobSpec:
    return JobSpec(
        "job",
        "/",
        Demand(cpus_per_task=cpus) if is_pool else Demand(tasks=cpus),
        partitions=tuple(filter(None, [route.partition])),
        qos=tuple(filter(None, [route.qos])),
        account=account,
        time_limit_s=min(request_s, _MAX_TIME_LIMIT_S),
    )


def pool(site: Config, cpus: int) -> Setup:
    """With those of the site's rules that name no node or partition."""
    limits = (each for each in site.limits if not (each.partitions or each.per_partition))
    config = Config(
        site.scheduler,
        site.priority,
        settings=site.settings,
        groups=site.groups,
        limits=tuple(
            each for each in limits if not (each.hosts or each.per_host or each.resources)
        ),
        calendar=site.calendar,
        dedicated_times=tuple(w for w in site.dedicated_times if hostlist.is_all(w.nodes)),
        outages=tuple(w for w in site.outages if hostlist.is_all(w.nodes)),
    )
    return Setup(config, {"pool": Hardware(cpus, _ANY_MEMORY_MIB)}, is_pool=True)


def left_out(site: Config, pooled: Config) -> bool:
    """Whether a pool lacks any of the site's policy."""
    keys = ("limits", "dedicated_times", "outages", "topology", "preemption")
    has_roles = any(each.role != "batch" or each.oversubscribe > 1 for each in site.partitions)
    return has_roles or any(getattr(site, key) != getattr(pooled, key) for key in keys)


def whole_site(site: Config, routes: Mapping[int, Route]) -> Setup:
    """All but its accounts, since the trace has its own users, and its scripts."""
    lists = [section.names for section in site.nodes if not hostlist.is_all(section.names)]
    cpus: dict[str, int | None] = {
        name: None for each in lists for name in hostlist.expand(each, "")
    }
    for section in site.nodes:
        names = cpus if hostlist.is_all(section.names) else hostlist.expand(section.names, "")
        cpus |= dict.fromkeys(names if section.cpus else (), section.cpus)
    machines = {name: Hardware(count, _ANY_MEMORY_MIB) for name, count in cpus.items() if count}
    if not machines:
        raise RotaError("the configuration describes no nodes: give [[nodes]] names and cpus")
    for route in routes.values():
        for kind, name, known in (
            ("partition", route.partition, [each.name for each in site.partitions]),
            ("QOS", route.qos, [each.name for each in site.qos]),
        ):
            if name and name not in known:
                raise unknown(kind, name, known, "")
    nodes = tuple(replace(section, changeable_features=()) for section in site.nodes)
    config = replace(site, nodes=nodes, accounts=(), scripts=ScriptsConfig(), health=HealthConfig())
    return Setup(config, machines, is_pool=False, routes=routes)
