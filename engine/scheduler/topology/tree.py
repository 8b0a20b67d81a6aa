"""A tree of switches. A job gets the lowest switch with enough room, and few of its leaves."""

from collections.abc import Iterator, Mapping

from rota.engine.scheduler.topology.base import Domain, Topology, Want, best_fit, tightest_first
from rota.engine.syntax import hostlist, unknown
from rota.errors import Refusal
from rota.events.config import Config

MAX_DEPTH = 16


class Tree(Topology):
    guides_placement = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if not config.switches:
            raise Refusal("a tree needs at least one [[switches]] section", "topology.plugin")
        self._sections = {each.name: (at, each) for at, each in enumerate(config.switches)}
        self._built: dict[str, Domain] = {}
        self.domains = [self._build(name, ()) for name in self._sections]
        self.leaves = [each for each in self.domains if not each.level]
        depth = max(each.level for each in self.domains) + 1
        self._levels = [[each for each in self.domains if each.level == n] for n in range(depth)]
        self._leaves_under: dict[Domain, list[Domain]] = {each: [each] for each in self.leaves}
        for switch in (each for level in self._levels[1:] for each in level):
            below = (leaf for child in switch.children for leaf in self._leaves_under[child])
            self._leaves_under[switch] = list(dict.fromkeys(below))

    def _build(self, name: str, above: tuple[str, ...]) -> Domain:
        at, section = self._sections[name]
        field = f"switches.{at}"
        if name in above:
            problem = f"switch {name} is below itself; take it out of {above[-1]}'s switches"
            raise Refusal(problem, f"{field}.switches")
        if name not in self._built and len(above) < MAX_DEPTH:
            if bool(section.nodes) == bool(section.switches):
                raise Refusal("give a switch either nodes or switches", field)
            names = hostlist.expand(section.switches, f"{field}.switches")
            for child in names:
                if child not in self._sections:
                    raise unknown("switch", child, self._sections, f"{field}.switches")
            children = tuple(self._build(child, (*above, name)) for child in dict.fromkeys(names))
            hosts = frozenset(hostlist.expand(section.nodes, f"{field}.nodes"))
            level = max((child.level + 1 for child in children), default=0)
            self._built[name] = Domain(
                name, level, hosts.union(*(child.hosts for child in children)), children
            )
        if name not in self._built or self._built[name].level >= MAX_DEPTH:
            raise Refusal(f"a tree may have {MAX_DEPTH} levels", field)
        return self._built[name]

    def bind(self, numbers: Mapping[str, int]) -> None:
        super().bind(numbers)
        self.confines = all(each.nodes.bit_count() < len(numbers) for each in self.domains)

    def _steps_to(self, host: str) -> list[tuple[str, str]]:
        levels = ([each.name for each in level if host in each.hosts] for level in self._levels)
        return [(hostlist.compress(names), "switch") for names in levels if names][::-1]

    def rule(self, node_count: int) -> str:
        return "under one switch"

    def proposals(self, want: Want) -> Iterator[list[int]]:
        for level in self._levels:
            for switch in tightest_first(level, want):
                leaves = best_fit((leaf.nodes for leaf in self._leaves_under[switch]), want)
                if not want.most_leaves:
                    yield leaves
                    yield [switch.nodes]  # Its constraint may need nodes that those leaves lack.
                elif len(leaves) <= want.most_leaves:
                    yield leaves
