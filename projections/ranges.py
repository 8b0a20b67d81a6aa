"""Sets of integers as sorted, flattened, half-open runs: (0, 3, 7, 8) is 0, 1, 2 and 7."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from rota.events.model import Ranges


def runs(bounds: Sequence[int]) -> Iterator[tuple[int, int]]:
    return zip(bounds[::2], bounds[1::2], strict=True)


def members(bounds: Sequence[int]) -> Iterator[int]:
    for start, stop in runs(bounds):
        yield from range(start, stop)


def size(bounds: Sequence[int]) -> int:
    return sum(bounds[1::2]) - sum(bounds[::2])


def contains(bounds: Sequence[int], value: int) -> bool:
    return bisect_right(bounds, value) % 2 == 1


def assign(bounds: list[int], start: int, stop: int, present: bool) -> None:
    """Put a non-empty run in, or take it out, in place."""
    left, right = bisect_left(bounds, start), bisect_right(bounds, stop)
    bounds[left:right] = [start] * (left % 2 != present) + [stop] * (right % 2 != present)


def union(first: Ranges, second: Ranges) -> Ranges:
    return _combine(first, second, True) if first else second


def subtract(first: Ranges, second: Ranges) -> Ranges:
    return _combine(first, second, False) if first and second else first


def intersect(first: Ranges, second: Ranges) -> Ranges:
    return first if first == second else subtract(first, subtract(first, second))


def window(bounds: Sequence[int], start: int, stop: int) -> Ranges:
    """The members from `start` up to `stop`. Costs what it returns, however long `bounds` is."""
    left, right = bisect_right(bounds, start), bisect_left(bounds, stop)
    return (*[start] * (left % 2), *bounds[left:right], *[stop] * (right % 2))


def _combine(first: Ranges, second: Ranges, present: bool) -> Ranges:
    bounds = list(first)
    for at in range(0, len(second), 2):
        assign(bounds, second[at], second[at + 1], present)
    return tuple(bounds)
