"""The search for few jobs to preempt."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from rota.engine.scheduler.placement import Part, nodes_of
from rota.projections.state import Run


class Victim(NamedTuple):
    """A running job that a start needs out of its way."""

    run: Run
    nodes: int
    """With its licence pools."""
    keeps_memory: bool
    """It is suspended, and gives up only its CPUs."""
    worth: tuple[int, int, int] | None = None
    """None if it costs nothing, since it is already ending or suspended."""
    requeue: bool = False
    grace_s: int = 0


Attempt = Callable[[list[Victim]], list[Part] | None]
Holds = Callable[[list[Part], list[Victim], int], bool]
"""Whether the parts fit, and the licences, on these nodes when those victims give way."""


class _Trial(NamedTuple):
    parts: list[Part]
    needed: list[Victim]
    removed: list[Victim]
    """In order, until the job fitted."""

    @property
    def cost(self) -> int:
        return sum(victim.worth is not None for victim in self.needed)


def choose_victims(
    victims: list[Victim], attempt: Attempt, holds: Holds, pools: int, by_size: bool
) -> tuple[list[Part], list[Victim]] | None:
    """The victims come in order of worth. None that is chosen could be spared."""
    free = [each for each in victims if each.worth is None]
    others = [each for each in victims if each.worth is not None]

    def remove_in(order: list[Victim]) -> _Trial | None:
        count = _shortest_prefix(len(order), lambda count: bool(attempt(free + order[:count])))
        if not (parts := attempt(free + order[:count])):
            return None
        taken = nodes_of(parts) | pools
        needed = [each for each in free + order[:count] if each.nodes & taken]
        for victim in reversed(needed.copy()):
            rest = [each for each in needed if each is not victim]
            needed = rest if holds(parts, rest, victim.nodes) else needed
        return _Trial(parts, needed, order[:count])

    best = remove_in(others)
    if best is None:
        return None
    if best.cost > 1:
        *earlier, last = best.removed
        taken = nodes_of(best.parts)
        # The last was needed, and may do alone or nearly.
        orders = [[last, *sorted(earlier, key=lambda each: -(each.nodes & taken).bit_count())]]
        if by_size and last.worth:
            # One large job may spare several small ones, if its priority is no higher.
            peers = [each for each in others if each.worth and each.worth[0] <= last.worth[0]]
            orders.append(sorted(peers, key=_largest_first))
        best = min([best, *filter(None, map(remove_in, orders))], key=lambda trial: trial.cost)
    return best.parts, best.needed


def _largest_first(victim: Victim) -> tuple[int, int]:
    _, nodes, cpus = victim.worth or (0, 0, 0)
    return -cpus, -nodes


def _shortest_prefix(most: int, suffices: Callable[[int], bool]) -> int:
    """It is mostly short, and a trial costs more the longer it is."""
    low, high = 0, 0
    while high < most and not suffices(high):
        low, high = high + 1, min(most, 2 * high + 1)
    return bisect_left(range(high), True, low, key=suffices)
