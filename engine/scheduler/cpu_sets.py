"""The CPUs that partitions claim on their nodes.

Each set is one more resource, of which a job needs as much as it needs CPUs. So is the rest of each
node, for partitions that claim nothing. Placement, plans and preemption then need no more.
"""

import itertools
from collections import Counter
from collections.abc import Iterable

from rota.engine.scheduler.vectors import members
from rota.engine.syntax import hostlist
from rota.engine.syntax.cpu_sets import parse_cpu_set
from rota.errors import Refusal
from rota.events.config import Config, PartitionConfig

UNCLAIMED = "CPUs outside the partitions' sets"


class CpuSets:
    def __init__(self, config: Config) -> None:
        self._claims = [
            _Claim(partition, f"partitions.{at}.cpu_set")
            for at, partition in enumerate(config.partitions)
            if partition.cpu_set
        ]
        self.resource_of = {claim.partition.name: claim.resource for claim in self._claims}
        """By partition. Dedicated time belongs to its jobs alone, so they keep off no set."""
        for partition in config.partitions if self._claims else ():
            if partition.role != "dedicated":
                self.resource_of.setdefault(partition.name, UNCLAIMED)

    def check(self) -> None:
        compared = [claim for claim in self._claims if claim.partition.role != "dedicated"]
        for one, other in itertools.combinations(compared, 2):
            shared, host = one.cpus & other.cpus, one.host_shared_with(other)
            if shared and host and {one.partition.role, other.partition.role} != {"external"}:
                names = f"partitions {one.partition.name} and {other.partition.name}"
                problem = f"{names} both claim CPU {next(members(shared))} on {host}"
                raise Refusal(f"{problem}; give them separate CPUs or nodes", other.field)

    def on(self, host: str, cpus: int) -> dict[str, int]:
        """The CPUs of each such resource on this node, as a bitmap."""
        if not self._claims:
            return {}
        present = unclaimed = (1 << min(cpus, 2**20)) - 1
        sets = {}
        for claim in self._claims:
            sets[claim.resource] = claim.cpus & present if claim.covers(host) else 0
            if claim.partition.role != "dedicated":
                unclaimed &= ~sets[claim.resource]
        return sets | {UNCLAIMED: unclaimed}

    def choose(
        self, resource: str, host: str, cpus: int, count: int | None, busy: Iterable[int]
    ) -> tuple[int, ...]:
        """The least used of that set's CPUs. None on a node of which nothing is claimed."""
        if not any(claim.covers(host) for claim in self._claims):
            return ()
        allowed, load = self.on(host, cpus)[resource], Counter(busy)
        return tuple(sorted(sorted(members(allowed), key=load.__getitem__)[:count]))


class _Claim:
    def __init__(self, partition: PartitionConfig, field: str) -> None:
        self.partition, self.field = partition, field
        self.resource = f"CPUs in the set of {partition.name}"
        self.cpus = parse_cpu_set(partition.cpu_set, field)
        is_all = hostlist.is_all(partition.nodes)
        self._hosts = None if is_all else set(hostlist.expand(partition.nodes, field))

    def covers(self, host: str) -> bool:
        return self._hosts is None or host in self._hosts

    def host_shared_with(self, other: "_Claim") -> str | None:
        if self._hosts is None:
            return "every node" if other._hosts is None else min(other._hosts, default=None)
        return min(filter(other.covers, self._hosts), default=None)
