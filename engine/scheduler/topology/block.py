"""Equal blocks, joined into larger ones. A job must sit in one of the smallest that can hold it."""

import itertools
from collections.abc import Iterator

from rota.engine.scheduler.topology.base import Domain, Topology, Want, best_fit, tightest_first
from rota.engine.scheduler.vectors import members
from rota.engine.syntax import hostlist
from rota.errors import Refusal
from rota.events.config import Config


class Blocks(Topology):
    guides_placement = confines = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if not config.blocks:
            raise Refusal("this needs at least one [[blocks]] section", "topology.plugin")
        self._block_of: dict[str, str] = {}
        for at, section in enumerate(config.blocks):
            hosts = hostlist.expand(section.nodes, f"blocks.{at}.nodes")
            if not hosts:
                raise Refusal("a block needs nodes", f"blocks.{at}.nodes")
            for host in hosts:
                if (other := self._block_of.setdefault(host, section.name)) != section.name:
                    problem = f"{host} is already in block {other}; keep it in one"
                    raise Refusal(problem, f"blocks.{at}.nodes")
            self.leaves.append(Domain(section.name, 0, frozenset(hosts)))
        self.sizes = self._checked_sizes(config.topology.block_sizes)
        self._levels = [self.leaves]
        for smaller, size in itertools.pairwise(self.sizes):
            self._levels.append(list(self._joined(size // smaller, size // self.sizes[0])))
        self.domains = [block for level in self._levels for block in level]

    def _checked_sizes(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        smallest = min(self.leaves, key=lambda block: len(block.hosts))
        if not sizes:
            return tuple(len(smallest.hosts) << n for n in range(len(self.leaves).bit_length()))
        if sizes[0] > len(smallest.hosts):
            problem = f"block {smallest.name} has only {len(smallest.hosts)} nodes"
            raise Refusal(f"the first size is {sizes[0]}, but {problem}", "topology.block_sizes")
        for smaller, size in itertools.pairwise(sizes):
            if size <= smaller or size % smaller or (size // smaller).bit_count() != 1:
                problem = (
                    f"each size must be 2, 4, 8... times the one before, such as {2 * smaller}"
                )
                raise Refusal(f"{problem} instead of {size}", "topology.block_sizes")
        return sizes

    def _joined(self, children: int, leaves: int) -> Iterator[Domain]:
        below = self._levels[-1]
        for number, at in enumerate(range(0, len(below), children)):
            parts = tuple(below[at : at + children])
            names = (leaf.name for leaf in self.leaves[number * leaves : (number + 1) * leaves])
            hosts = frozenset[str]().union(*(part.hosts for part in parts))
            yield Domain(hostlist.compress(names), len(self._levels), hosts, parts)

    def _steps_to(self, host: str) -> list[tuple[str, str]]:
        return [(self._block_of[host], "block")] if host in self._block_of else []

    def _size_for(self, node_count: int) -> int | None:
        """Of the blocks that so many nodes must share. None if no block is that large."""
        return next((size for size in self.sizes if size >= node_count), None)

    def rule(self, node_count: int) -> str:
        size = self._size_for(node_count)
        return f"in one block of {size}" if size else "in the blocks"

    def proposals(self, want: Want) -> Iterator[list[int]]:
        if 0 < want.segment < want.node_count:
            yield self._segments(want)
            return
        for region in self._regions(want):
            yield self._within(region, want)
            yield [region]

    def _regions(self, want: Want) -> list[int]:
        size = self._size_for(want.node_count)
        if size is None:
            return [sum(block.nodes for block in self.leaves)]
        return [block.nodes for block in tightest_first(self._levels[self.sizes.index(size)], want)]

    def _within(self, region: int, want: Want) -> list[int]:
        return best_fit((block.nodes & region for block in self.leaves), want)

    def _segments(self, want: Want) -> list[int]:
        one = want._replace(amount=want.segment, node_count=want.segment)
        segments = []
        for _ in range(want.node_count // want.segment):
            groups = next((self._within(region, one) for region in self._regions(one)), [])
            nodes = itertools.islice(itertools.chain(*map(members, groups)), want.segment)
            if not (segment := sum(1 << node for node in nodes)):
                return []
            segments.append(segment)
            one = one._replace(usable=one.usable & ~segment)
        return segments
