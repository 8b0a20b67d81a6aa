"""Where a shape fits, given the room on each node. Starts, plans and explanations all ask here."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.topology import Want
from rota.engine.scheduler.vectors import members
from rota.engine.syntax.features import Choice

RoomOn = Callable[[int], int]


class Part(NamedTuple):
    node: int
    units: int
    vector: int


def place(shape: Shape, nodes: int, room_on: RoomOn, most_leaves: int = 0) -> list[Part] | None:
    """On as few of these nodes as will do, with the units spread evenly.

    Those are the lightest, and then the closest together or, without a topology, the first.
    """
    if not shape.pool_needs or _has_licences(shape, room_on):
        for choice in shape.choices:
            if parts := place_as(shape, choice, nodes, room_on, most_leaves):
                return parts
    return None


def place_somewhere(shape: Shape, nodes: int, room_on: RoomOn) -> list[Part] | None:
    """Finds something whenever `place` would, without looking at every node for the best."""
    if shape.site.topology.confines and shape.layout.max_nodes > 1:
        return place(shape, nodes, room_on)
    if not shape.pool_needs or _has_licences(shape, room_on):
        for choice in shape.choices:
            if parts := place_anywhere(shape, choice, nodes, room_on):
                return parts
    return None


def _has_licences(shape: Shape, room_on: RoomOn) -> bool:
    return all(shape.site.space.fits(room_on(pool), need) for pool, need in shape.pool_needs)


def place_as(
    shape: Shape, choice: Choice, nodes: int, room_on: RoomOn, most_leaves: int = 0
) -> list[Part] | None:
    site, layout = shape.site, shape.layout
    nodes &= choice.nodes & shape.nodes
    if (count := nodes.bit_count()) < layout.min_nodes:
        return None
    if count == 1 or not site.topology.guides_placement:
        return _first_fit(shape, choice, members(nodes), room_on)
    rooms = {node: room_on(node) for node in members(nodes)}
    holding = _by_units(shape, rooms)
    usable, tried = sum(holding.values()), 0
    for lightest in site.lightest:
        if usable & lightest != tried:
            tried = usable & lightest
            for groups in _proposals(shape, holding, tried, most_leaves):
                order = (node for group in groups for node in members(group & tried))
                if parts := _first_fit(shape, choice, order, rooms.__getitem__):
                    return parts
    return None


def place_anywhere(shape: Shape, choice: Choice, nodes: int, room_on: RoomOn) -> list[Part] | None:
    """Whatever the topology."""
    nodes &= choice.nodes & shape.nodes
    if nodes.bit_count() < shape.layout.min_nodes:
        return None
    return _first_fit(shape, choice, members(nodes), room_on)


def _by_units(shape: Shape, rooms: dict[int, int]) -> dict[int, int]:
    """The nodes that hold each number of units."""
    site, holding = shape.site, {0: 0}
    known: dict[tuple[int, int], int] = {}
    for node, room in rooms.items():
        key = (room, site.capacity[node])
        if (units := known.get(key)) is None:
            units = known[key] = shape.units_in(node, room)
        holding[units] = holding.get(units, 0) | 1 << node
    del holding[0]
    return holding


def _proposals(
    shape: Shape, holding: dict[int, int], usable: int, most_leaves: int
) -> Iterator[list[int]]:
    layout, topology = shape.layout, shape.site.topology
    want = Want(
        usable, int.bit_count, layout.min_nodes, shape.fewest_nodes, most_leaves, shape.segment
    )
    even_share = -(-layout.units // layout.min_nodes)
    roomy = usable & sum(nodes for units, nodes in holding.items() if units >= even_share)
    if roomy.bit_count() >= layout.min_nodes:
        yield from topology.proposals(want._replace(usable=roomy))
    if layout.min_nodes < layout.max_nodes:

        def units_in(nodes: int) -> int:
            return sum([units * (nodes & each).bit_count() for units, each in holding.items()])

        if units_in(usable) >= layout.units:
            yield from topology.proposals(want._replace(room=units_in, amount=layout.units))
    elif roomy != usable and usable.bit_count() >= layout.min_nodes:
        yield from topology.proposals(want)
    if layout.min_nodes == 1:  # One node spans nothing, even if the topology does not list it.
        yield from ([1 << node] for node in members(roomy))


def _first_fit(
    shape: Shape, choice: Choice, nodes: Iterable[int], room_on: RoomOn
) -> list[Part] | None:
    layout = shape.layout
    even_share = -(-layout.units // layout.min_nodes)
    holds: dict[int, int] = {}
    roomy: list[int] = []
    for node in nodes:
        if units := shape.units_in(node, room := room_on(node)):
            if units == layout.units and not choice.quotas:  # As most jobs do, it has one node.
                vector = shape.take(node, units, room)
                return None if vector is None else [Part(node, units, vector)]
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
