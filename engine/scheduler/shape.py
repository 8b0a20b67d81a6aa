"""A job's demand, translated for one site. Jobs that ask for the same things share one."""

from bisect import bisect_left
from functools import cached_property, reduce
from operator import and_

from rota.engine.scheduler.layout import Layout
from rota.engine.scheduler.site import POOL_FIELD, Site
from rota.engine.syntax import features, unknown
from rota.engine.syntax.amounts import is_gpu, parse_amounts
from rota.errors import Refusal
from rota.events.model import CPUS, GPU, MEMORY, Demand


class Shape:
    def __init__(
        self,
        site: Site,
        demand: Demand,
        preferred: bool,
        node_cap: int | None,
        reboots: bool = False,
        cpu_set: str | None = None,
    ) -> None:
        """Raises Refusal for a demand that makes no sense, or that names what the site lacks."""
        self.site, self._cpu_set = site, cpu_set
        space = site.space
        field = "prefer" if preferred else "constraint"
        self.expression: str = getattr(demand, field)
        choices = features.evaluate(
            self.expression, site.features, site.all_nodes, f"demand.{field}"
        )
        if site.changeable.intersection(features.names_in(self.expression)):
            choices = self._matching_choices(f"demand.{field}", reboots)
        listed = site.named(demand.nodelist, "demand.nodelist")
        counted = min(sum(count for _, count in choice.quotas) for choice in choices)
        layout = self.layout = Layout(
            demand, max(listed.bit_count(), counted), site.config.jobs.default_memory_per_cpu_mib
        )
        if node_cap:
            layout.cap_nodes(node_cap)
        self.segment = demand.segment or 0
        if self.segment and layout.min_nodes < layout.max_nodes:
            raise Refusal("--segment needs one number of nodes: give --nodes", "demand.segment")
        if 0 < self.segment < layout.min_nodes and layout.min_nodes % self.segment:
            problem = f"{layout.min_nodes} nodes do not divide into segments of {self.segment}"
            raise Refusal(problem, "demand.segment")

        self.not_excluded = site.all_nodes & ~site.named(demand.exclude, "demand.exclude")
        if listed.bit_count() >= layout.max_nodes:
            self.not_excluded &= listed
        elif listed:
            quota = (listed, listed.bit_count())
            choices = [choice._replace(quotas=(quota, *choice.quotas)) for choice in choices]
        self.choices = choices
        self.with_features = 0
        for choice in choices:
            self.with_features |= choice.nodes

        self.licenses = parse_amounts(demand.licenses, "demand.licenses")
        self.pool_needs = [self._pool_need(name, count) for name, count in self.licenses.items()]
        self.pools = sum(1 << pool for pool, _ in self.pool_needs)

        whole = [MEMORY] * layout.takes_all_memory
        if demand.reboot or reboots:
            whole += [CPUS]
        if demand.exclusive or CPUS in whole:
            whole += [cpu_set or CPUS, *filter(is_gpu, space.masks)]
        self.whole = sum(space.masks.get(name, 0) for name in set(whole))
        """The fields that the job takes entirely, on each of its nodes."""
        self._whole_set = cpu_set if cpu_set in whole and CPUS not in whole else None

        self._needs: dict[int, int] = {}
        self.most_per_node = bisect_left(
            range(1, min(layout.most_per_node, space.amount(-1, CPUS)) + 1),
            True,
            key=lambda units: not space.can_hold(self.amounts(units)),
        )
        self.large_enough = 0
        if self.most_per_node >= layout.fewest_per_node:
            self.least_need = self.need(layout.fewest_per_node)
            for capacity, nodes in site.kinds.items():
                if space.fits(capacity, self.least_need):
                    self.large_enough |= nodes
        self.nodes = self.not_excluded & self.with_features & self.large_enough

        # For Capacity: the nodes that may have room for a part of it, as of which pass.
        self.hosts = self.nodes
        self.hosts_as_of = 0

    def _matching_choices(self, field: str, reboots: bool) -> list[features.Choice]:
        site = self.site
        having = site.features_after_reboot if reboots else site.features
        choices = [
            features.Choice(
                reduce(and_, map(having.__getitem__, names)),
                changeable=tuple(sorted(names & site.changeable)),
            )
            for names in features.alternatives(self.expression, field)
            if all(len(names & group) < 2 for group in site.feature_groups)
        ]
        if not choices:
            raise Refusal(f"no node can have all of {self.expression} active at once", field)
        return choices

    def _pool_need(self, name: str, count: int) -> tuple[int, int]:
        totals = self.site.config.licenses
        if name not in totals:
            raise unknown("licence", name, totals, "demand.licenses")
        if count > totals[name]:
            problem = f"needs {count} {name} licences, and the cluster has {totals[name]}"
            raise Refusal(problem, "demand.licenses")
        return self.site.pools[name], self.site.space.pack({POOL_FIELD: count})

    def amounts(self, units: int) -> dict[str, int]:
        amounts = self.layout.amounts(units)
        return amounts | {self._cpu_set: amounts[CPUS]} if self._cpu_set else amounts

    @cached_property
    def fewest_nodes(self) -> int:
        """That could hold it, were they idle."""
        kinds = (nodes & self.nodes for nodes in self.site.kinds.values())
        samples = [nodes.bit_length() - 1 for nodes in kinds if nodes]
        most = max((self.units_in(node, self.site.capacity[node]) for node in samples), default=1)
        return max(self.layout.min_nodes, -(-self.layout.units // max(1, most)))

    def need(self, units: int) -> int:
        if units not in self._needs:
            self._needs[units] = self.site.space.pack(self.amounts(units))
        return self._needs[units]

    def units_in(self, node: int, room: int) -> int:
        """How many units fit in this room; 0 if too few for the node to be of any use."""
        space = self.site.space
        if node in self.site.with_mixed_gpus:
            # Over a span of time, a GPU is free only if it is of one type throughout.
            steady = sum(space.amount(room, name) for name in self.site.gpu_types)
            room = space.lesser(room, room & ~space.masks[GPU] | space.pack({GPU: steady}))
        fits = space.fits
        if not fits(room, self.least_need) or (room ^ self.site.capacity[node]) & self.whole:
            return 0
        if self._whole_set and space.amount(room, CPUS) < space.amount(room, self._whole_set):
            return 0
        fewest = self.layout.fewest_per_node
        if fewest == self.most_per_node:
            return fewest
        more = range(fewest + 1, self.most_per_node + 1)
        return fewest + bisect_left(more, True, key=lambda units: not fits(room, self.need(units)))

    def take(self, node: int, units: int, room: int) -> int | None:
        """Exactly what these units take from the room, with GPUs of any type made definite."""
        site, space = self.site, self.site.space
        vector = self.need(units) & ~self.whole | site.capacity[node] & self.whole
        if self._whole_set:
            cpus = space.amount(vector, self._whole_set)
            vector = vector & ~space.masks[CPUS] | space.pack({CPUS: cpus})
        types = [name for name in site.gpu_types if site.capacity[node] & space.masks[name]]
        if not types:
            return vector
        untyped = space.amount(vector, GPU) - sum(space.amount(vector, name) for name in types)
        for name in types:
            count = min(untyped, space.amount(room, name) - space.amount(vector, name))
            vector += space.pack({name: count})
            untyped -= count
        return None if untyped else vector
