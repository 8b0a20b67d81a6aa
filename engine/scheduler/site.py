"""What the cluster is made of: the configuration and the nodes' reports, joined and numbered."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from rota.engine.scheduler.cpu_sets import CpuSets
from rota.engine.scheduler.topology import Address, build_topology
from rota.engine.scheduler.vectors import Space, members
from rota.engine.syntax import hostlist, unknown
from rota.engine.syntax.amounts import is_gpu, parse_devices, with_totals
from rota.engine.syntax.selectors import Groups
from rota.events.config import Config, PartitionConfig, QosConfig
from rota.events.model import CPUS, GPU, MEMORY
from rota.projections.state import Node

# Each licence pool is numbered like one more node, so that a plan treats it like any other.
# Its count borrows a field that is wide anyway.
POOL_FIELD = MEMORY


def allows(access_list: tuple[str, ...], name: str) -> bool:
    return not access_list or name in access_list or "all" in access_list


def destinations(config: Config, partition: PartitionConfig) -> list[PartitionConfig]:
    """Where the jobs that are submitted to it run, in the order in which they are tried."""
    if partition.routes_to:
        by_name = {each.name: each for each in config.partitions}
        return [by_name[name] for name in dict.fromkeys(partition.routes_to)]
    if partition.role == "routing":
        return [each for each in config.partitions if each.role == "batch"]
    return [partition]


class Machine(NamedTuple):
    """A node, after the configuration's overrides."""

    name: str
    resources: dict[str, int]
    gpu_devices: tuple[str, ...]
    """`gpu` or `gpu:TYPE`, by device number."""
    features: tuple[str, ...]
    """Those that are active."""
    changeable_features: tuple[tuple[str, ...], ...]
    weight: int


def describe_machines(config: Config, nodes: Iterable[Node]) -> list[Machine]:
    nodes_by_name = {node.name: node for node in nodes}
    amounts = {
        name: {CPUS: node.hardware.cpus, MEMORY: node.hardware.memory_mib}
        for name, node in nodes_by_name.items()
    }
    gpus = {name: node.hardware.gpus for name, node in nodes_by_name.items()}
    features: dict[str, tuple[str, ...]] = dict.fromkeys(nodes_by_name, ())
    groups: dict[str, tuple[tuple[str, ...], ...]] = dict.fromkeys(nodes_by_name, ())
    weights = dict.fromkeys(nodes_by_name, 1)
    for section in config.nodes:
        overrides = {CPUS: section.cpus, MEMORY: section.memory_mib, **section.resources}
        names = (
            nodes_by_name
            if hostlist.is_all(section.names)
            else hostlist.expand(section.names, "names")
        )
        for name in filter(nodes_by_name.__contains__, names):
            amounts[name] |= {key: count for key, count in overrides.items() if count is not None}
            gpus[name] = gpus[name] if section.gpus is None else str(section.gpus)
            features[name] = tuple(dict.fromkeys(features[name] + section.features))
            groups[name] += section.changeable_features
            weights[name] = weights[name] if section.weight is None else section.weight
    machines = []
    for name, node in nodes_by_name.items():
        devices = parse_devices(gpus[name], "gpus")
        resources = amounts[name] | with_totals(Counter(devices))
        active = features[name]
        for chosen in node.chosen_features:
            for group in (group for group in groups[name] if chosen in group):
                active = (*(each for each in active if each not in group), chosen)
        machines.append(Machine(name, resources, devices, active, groups[name], weights[name]))
    return machines


class Site:
    def __init__(self, config: Config, nodes: Iterable[Node]) -> None:
        self.config = config
        self.topology = build_topology(config)
        self._ranks = self.topology.ranks() if config.topology.rank_nodes else {}
        # Placement prefers low numbers, which keeps jobs without GPUs off the nodes with them.
        self.machines = sorted(
            describe_machines(config, nodes),
            key=lambda each: (each.weight, each.resources.get(GPU, 0), self.order(each.name)),
        )
        self.numbers = {machine.name: number for number, machine in enumerate(self.machines)}
        self.pools = {name: at for at, name in enumerate(config.licenses, len(self.machines))}
        self.all_nodes = (1 << len(self.machines)) - 1
        self.topology.bind(self.numbers)
        weighed = itertools.groupby(self.machines, lambda machine: machine.weight)
        counts = itertools.accumulate(len(list(alike)) for _, alike in weighed)
        self.lightest = [(1 << count) - 1 for count in counts]
        """The nodes of the lowest weight, of the two lowest, and so on."""

        self.cpu_sets = CpuSets(config)
        amounts = list(map(self._amounts, self.machines))
        amounts += [{POOL_FIELD: count} for count in config.licenses.values()]
        maxima = {CPUS: 1, MEMORY: 1}
        for each in amounts:
            maxima |= {name: max(count, maxima.get(name, 0)) for name, count in each.items()}
        self.space = Space(maxima)
        self.capacity = [self.space.pack(each) for each in amounts]
        self.cpu_fields = [CPUS, *maxima.keys() & self.cpu_sets.resource_of.values()]
        self.cpu_mask = sum(self.space.masks[name] for name in self.cpu_fields)
        """What a suspended job gives up."""
        self.gpu_types = [name for name in maxima if is_gpu(name) and name != GPU]
        self.with_mixed_gpus = {
            number for number, each in enumerate(self.machines) if len(set(each.gpu_devices)) > 1
        }
        self.total_cpus = sum(machine.resources[CPUS] for machine in self.machines)

        self.kinds: dict[int, int] = {}
        """The nodes that have each distinct capacity."""
        self.feature_groups = {
            frozenset(group) for section in config.nodes for group in section.changeable_features
        }
        self.changeable = frozenset[str]().union(*self.feature_groups)
        self.features = {name: 0 for section in config.nodes for name in section.features}
        self.features |= dict.fromkeys(sorted(self.changeable), 0)
        self.features_after_reboot = self.features.copy()
        for number, machine in enumerate(self.machines):
            capacity = self.capacity[number]
            self.kinds[capacity] = self.kinds.get(capacity, 0) | 1 << number
            for feature in machine.features:
                self.features[feature] |= 1 << number
            for feature in itertools.chain(machine.features, *machine.changeable_features):
                self.features_after_reboot[feature] |= 1 << number

        self.partitions = {partition.name: partition for partition in config.partitions}
        self.partition_nodes = {each.name: self.listed(each.nodes) for each in config.partitions}
        self.special = {each.name for each in config.partitions if each.role == "special"}
        self.qos = {qos.name: qos for qos in config.qos}
        self.accounts = {account.name: account for account in config.accounts}
        self.groups = Groups(config.groups)
        self.selector = cache(self.groups.selector)
        self._top_partition = max(each.priority for each in config.partitions) or 1
        self._top_qos = max(each.priority for each in config.qos) or 1

    def _amounts(self, machine: Machine) -> dict[str, int]:
        sets = self.cpu_sets.on(machine.name, machine.resources[CPUS])
        return machine.resources | {name: cpus.bit_count() for name, cpus in sets.items()}

    def order(self, name: str) -> tuple[float, tuple[str, int, str]]:
        """For every list of nodes."""
        return self._ranks.get(name, math.inf), hostlist.natural_order(name)

    def address(self, name: str) -> Address:
        if name not in self.numbers:
            raise unknown("node", name, self.numbers, "nodes")
        return self.topology.address(name)

    def granted_points(self, partition: PartitionConfig, qos: QosConfig) -> dict[str, int]:
        """The factors of priority that the configuration alone decides."""
        weights = self.config.priority
        return {
            "partition": weights.partition * partition.priority // self._top_partition,
            "qos": weights.qos * qos.priority // self._top_qos,
        }

    def listed(self, text: str) -> int:
        """For a host list in the configuration."""
        return self.all_nodes if hostlist.is_all(text) else self.among(hostlist.expand(text, ""))

    def among(self, names: Iterable[str]) -> int:
        """Those of the named nodes that have joined."""
        return sum({1 << self.numbers[name] for name in names if name in self.numbers})

    def named(self, text: str, field: str) -> int:
        names = hostlist.expand(text, field)
        for name in names:
            if name not in self.numbers:
                raise unknown("node", name, self.numbers, field)
        return self.among(names)

    def names(self, nodes: int) -> list[str]:
        names = (self.machines[node].name for node in members(nodes))
        return sorted(names, key=self.order)
