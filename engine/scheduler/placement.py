"""Where a shape fits, given the room on each node. Starts, plans and explanations all ask here."""

from collections.abc import Callable
from typing import NamedTuple

from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.vectors import members
from rota.engine.syntax.features import Choice

RoomOn = Callable[[int], int]


class Part(NamedTuple):
    node: int
    units: int
    vector: int


def place(shape: Shape, nodes: int, room_on: RoomOn) -> list[Part] | None:
    """On as few of these nodes as will do, lowest numbers first, with the units spread evenly."""
    for pool, need in shape.pool_needs:
        if not shape.site.space.fits(room_on(pool), need):
            return None
    for choice in shape.choices:
        if parts := place_as(shape, choice, nodes, room_on):
            return parts
    return None


def place_as(shape: Shape, choice: Choice, nodes: int, room_on: RoomOn) -> list[Part] | None:
    layout = shape.layout
    nodes &= choice.nodes & shape.nodes
    if nodes.bit_count() < layout.min_nodes:
        return None
    even_share = -(-layout.units // layout.min_nodes)
    holds: dict[int, int] = {}
    roomy: list[int] = []
    for node in members(nodes):
        if units := shape.units_in(node, room_on(node)):
            holds[node] = units
            if units >= even_share:
                roomy.append(node)
                if len(roomy) == layout.min_nodes and not choice.quotas:
                    return _spread(shape, roomy, holds, room_on)
    chosen = _choose(shape, choice, holds)
    return _spread(shape, chosen, holds, room_on) if chosen else None


def _choose(shape: Shape, choice: Choice, holds: dict[int, int]) -> list[int] | None:
    layout = shape.layout
    roomiest = sorted(holds, key=holds.__getitem__, reverse=True)
    chosen: dict[int, None] = {}
    for group, count in choice.quotas:
        missing = count - sum(group >> node & 1 for node in chosen)
        if missing <= 0:
            continue
        spare = [node for node in roomiest if group >> node & 1 and node not in chosen]
        if len(spare) < missing:
            return None
        # A node that serves several quotas leaves more room for the others.
        spare.sort(key=lambda node: -sum(each >> node & 1 for each, _ in choice.quotas))
        chosen |= dict.fromkeys(spare[:missing])
    total = sum(map(holds.__getitem__, chosen))
    for node in roomiest:
        if total >= layout.units and len(chosen) >= layout.min_nodes:
            break
        if node not in chosen:
            chosen[node] = None
            total += holds[node]
    enough = total >= layout.units and layout.min_nodes <= len(chosen) <= layout.max_nodes
    return list(chosen) if enough else None


def _spread(
    shape: Shape, chosen: list[int], holds: dict[int, int], room_on: RoomOn
) -> list[Part] | None:
    parts: list[Part] = []
    left = shape.layout.units
    for node in sorted(chosen, key=holds.__getitem__):
        units = min(holds[node], -(-left // (len(chosen) - len(parts))))
        vector = shape.take(node, units, room_on(node))
        if vector is None:
            return None
        parts.append(Part(node, units, vector))
        left -= units
    return parts


def nodes_of(parts: list[Part]) -> int:
    return sum([1 << part.node for part in parts])
