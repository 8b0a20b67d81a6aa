"""Needs, durations and counts of nodes, in words."""

from collections.abc import Iterable, Mapping

from rota.engine.scheduler.placement import RoomOn, place_anywhere
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.vectors import members
from rota.events.model import CPUS, GPU, MEMORY


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)


def nodes_that(nodes: int, singular: str, plural: str) -> str:
    number = nodes.bit_count()
    return f"{count(number, 'node')} {singular if number == 1 else plural}"


def listing(words: Iterable[str], most: int = 8) -> str:
    *rest, last = words
    if len(rest) >= most:
        rest, last = rest[:most], f"{len(rest) + 1 - most} more"
    return f"{', '.join(rest)} and {last}" if rest else last


def duration(seconds: int) -> str:
    minutes, second = divmod(seconds, 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return (f"{days}-" if days else "") + f"{hour:02}:{minute:02}:{second:02}"


def amount(resource: str, number: int) -> str:
    if resource == MEMORY:
        return f"{number // 1024}G of memory" if number % 1024 == 0 else f"{number}M of memory"
    if resource == CPUS:
        return count(number, "CPU")
    base, _, kind = resource.partition(":")
    return count(number, f"{kind} GPU".strip()) if base == GPU else f"{number} {resource}"


def amounts(resources: Mapping[str, int]) -> str:
    typed = sum(number for name, number in resources.items() if name.startswith(f"{GPU}:"))
    return listing(
        amount(name, number)
        for name, number in resources.items()
        if number and (name, number) != (GPU, typed)
    )


def need(shape: Shape) -> str:
    layout = shape.layout
    each = amounts(layout.amounts(layout.fewest_per_node))
    if layout.fewest_per_node < layout.most_per_node:
        tasks = count(layout.units * layout.tasks_per_unit, "task")
        nodes = count(layout.max_nodes, "node")
        span = f" on {nodes}" if layout.min_nodes == layout.max_nodes else ""
        text = f"room for {tasks}{span}, with at least {each} on each node"
    elif layout.min_nodes > 1:
        text = f"{layout.min_nodes} nodes with {each} each"
    else:
        text = each
    if shape.whole:
        alone = shape.whole & shape.site.cpu_mask
        text += ", on nodes of its own" if alone else ", and all of the node's memory"
    if 0 < shape.segment < layout.min_nodes:
        text += f", in segments of {shape.segment}"
    if shape.expression:
        text += f", with features {shape.expression}"
    return text + "".join(
        f", and {count(n, f'{name} licence')}" for name, n in shape.licenses.items()
    )


def too_far_apart(shape: Shape, nodes: int, room_on: RoomOn) -> str:
    """For a shape that cannot be placed: how the topology forbids it, if that is all."""
    topology = shape.site.topology
    if not topology.confines or not any(
        place_anywhere(shape, choice, nodes, room_on) for choice in shape.choices
    ):
        return ""
    together = min(shape.fewest_nodes, shape.segment or shape.fewest_nodes)
    each = " for each segment" * (together < shape.fewest_nodes)
    return f"enough nodes have room, but not {topology.rule(together)}{each}"


def unsuitable_nodes(shape: Shape, nodes: int) -> list[str]:
    """Why some of these nodes can never take the shape, by the masks that placement uses."""
    reasons = []
    if excluded := nodes & ~shape.not_excluded:
        reasons.append(
            nodes_that(excluded, "is excluded or not listed", "are excluded or not listed")
        )
    if lacking := nodes & shape.not_excluded & ~shape.with_features:
        reasons.append(nodes_that(lacking, "lacks the features", "lack the features"))
    if small := nodes & shape.not_excluded & shape.with_features & ~shape.large_enough:
        machines = [shape.site.space.unpack(shape.site.capacity[node]) for node in members(small)]
        wanted = shape.amounts(shape.layout.fewest_per_node)
        most = {name: max(each.get(name, 0) for each in machines) for name in wanted}
        short = [amount(name, most[name]) for name in wanted if most[name] < wanted[name]]
        limit = f" (at most {listing(short)})" if short else ""
        reasons.append(nodes_that(small, "is too small", "are too small") + limit)
    return reasons
