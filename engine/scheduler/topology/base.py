"""What placement asks of a topology, and what all topologies share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rota.events.config import Config


@dataclass(eq=False, slots=True)
class Domain:
    """A switch or a block."""

    name: str
    level: int
    """0 for one that lists nodes."""
    hosts: frozenset[str]
    children: tuple["Domain", ...] = ()
    nodes: int = 0
    """Those of its hosts that have joined."""


class Address(NamedTuple):
    path: str
    """Such as `top.s1.n5`."""
    pattern: str
    """Such as `switch.switch.node`."""


class Want(NamedTuple):
    """One job's need, and the room that there is for it."""

    usable: int
    room: Callable[[int], int]
    """In a set of usable nodes: their number, or tasks if the job may spread as it likes."""
    amount: int
    node_count: int
    """The fewest that could ever hold the job."""
    most_leaves: int = 0
    segment: int = 0


class Topology:
    """This base is the absence of one: any nodes go together, and the lowest numbers go first."""

    guides_placement = False
    confines = False
    """Whether it forbids some sets of nodes, instead of only preferring others."""

    def __init__(self, config: Config) -> None:
        self.domains: list[Domain] = []
        self.leaves: list[Domain] = []
        """In the order of the configuration."""

    def ranks(self) -> dict[str, int]:
        """The position of each node's first leaf, from 1."""
        numbered = reversed(list(enumerate(self.leaves, 1)))
        return {host: rank for rank, leaf in numbered for host in leaf.hosts}

    def bind(self, numbers: Mapping[str, int]) -> None:
        """Tells it which nodes have joined, and their numbers, which may follow from `ranks`."""
        for domain in self.domains:
            domain.nodes = sum(1 << numbers[host] for host in domain.hosts if host in numbers)

    @property
    def roots(self) -> list[Domain]:
        children = {child for domain in self.domains for child in domain.children}
        return [domain for domain in self.domains if domain not in children]

    def address(self, host: str) -> Address:
        steps = [*self._steps_to(host), (host, "node")]
        return Address(*(".".join(words) for words in zip(*steps, strict=True)))

    def _steps_to(self, host: str) -> list[tuple[str, str]]:
        """The name and the kind of each level above it, from the top."""
        return []

    def rule(self, node_count: int) -> str:
        """If it confines: where so many nodes must be, in words."""
        raise NotImplementedError

    def proposals(self, want: Want) -> Iterator[list[int]]:
        """Where to try, best first. Each is some sets of nodes, to be used up in their order."""
        yield [want.usable]


def best_fit(groups: Iterable[int], want: Want) -> list[int]:
    """Few groups with enough room: the largest, until one that is just large enough ends it."""
    left = [nodes for group in groups if (nodes := group & want.usable)]
    chosen: list[int] = []
    missing = want.amount
    while left:
        rooms = list(map(want.room, left))
        room = min((each for each in rooms if each >= missing), default=max(rooms))
        chosen.append(left[rooms.index(room)])
        if (missing := missing - room) <= 0:
            return chosen
        left = [nodes for group in left if (nodes := group & ~chosen[-1])]
    return []


def tightest_first(domains: Iterable[Domain], want: Want) -> list[Domain]:
    """Those with enough room."""
    rooms = {each: want.room(nodes) for each in domains if (nodes := each.nodes & want.usable)}
    return sorted((each for each in rooms if rooms[each] >= want.amount), key=rooms.__getitem__)
