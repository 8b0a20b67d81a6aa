"""An array's indices, and the way between an index and its position in the array."""

import itertools
import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache

from rota.errors import Refusal
from rota.events.model import Ranges
from rota.projections import ranges

# Interleaved steps have no compact form, so they are spelled out, up to this many runs.
MAX_RUNS = 20_000

_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")


class Indices:
    """Ascending indices, kept as disjoint arithmetic spans."""

    def __init__(self, spans: list[range]) -> None:
        self.spans = spans
        self._firsts = [span.start for span in spans]
        self._offsets = [0, *itertools.accumulate(map(len, spans))]
        self.size = self._offsets[-1]

    def index_at(self, position: int) -> int:
        at = bisect_right(self._offsets, position) - 1
        return self.spans[at][position - self._offsets[at]]

    def spans_at(self, positions: Ranges) -> Iterator[range]:
        for start, stop in ranges.runs(positions):
            at = bisect_right(self._offsets, start) - 1
            while self._offsets[at] < stop:
                yield self.spans[at][max(0, start - self._offsets[at]) : stop - self._offsets[at]]
                at += 1

    def positions_of(self, wanted: Iterable[range], max_runs: float = math.inf) -> Ranges:
        """The positions of those wanted indices that the array has."""
        found: list[int] = []
        for indices in wanted:
            first = max(0, bisect_right(self._firsts, indices.start) - 1)
            for at in range(first, bisect_right(self._firsts, indices[-1])):
                for start, stop in _common(self.spans[at], indices):
                    ranges.assign(found, self._offsets[at] + start, self._offsets[at] + stop, True)
                    if len(found) > 2 * max_runs:
                        raise Refusal(f"a selection may have {max_runs} separate runs of tasks")
        return tuple(found)

    def format(self, positions: Ranges) -> str:
        return ",".join(map(_format_span, self.spans_at(positions)))


@lru_cache(maxsize=1024)
def parse_indices(text: str) -> Indices:
    """`0-15:4,20`. The empty text of a plain job is the one index 0."""
    spans = sorted(map(_parse_span, (text or "0").split(",")), key=lambda span: span.start)
    if any(one[-1] >= other.start for one, other in itertools.pairwise(spans)):
        spans = _merge(spans)
    return Indices(spans)


def _parse_span(text: str) -> range:
    if match := _SPAN.fullmatch(text.strip()):
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if first <= last and step > 0:
            return range(first, last + 1, step)
    raise Refusal(f"invalid array indices {text!r}: write them like 0-9, 1,3,8 or 0-15:4", "array")


def _merge(spans: list[range]) -> list[range]:
    if sum(len(span) for span in spans if span.step > 1) > MAX_RUNS:
        raise Refusal(f"overlapping array ranges with steps may hold {MAX_RUNS} indices", "array")
    bounds: list[int] = []
    for span in spans:
        for piece in [span] if span.step == 1 else (range(index, index + 1) for index in span):
            ranges.assign(bounds, piece.start, piece.stop, True)
    return [range(start, stop) for start, stop in ranges.runs(bounds)]


def _common(span: range, wanted: range) -> Iterable[tuple[int, int]]:
    """Runs of positions in `span` whose indices are in `wanted`."""
    start = max(0, -((span.start - wanted.start) // span.step))
    stop = min(len(span), (wanted[-1] - span.start) // span.step + 1)
    stride = wanted.step // math.gcd(span.step, wanted.step)
    first = next((at for at in range(start, min(stop, start + stride)) if span[at] in wanted), stop)
    if stride == 1:
        return [(first, stop)] if first < stop else []
    return ((at, at + 1) for at in range(first, stop, stride))


def _format_span(span: range) -> str:
    if len(span) == 1:
        return str(span.start)
    return f"{span.start}-{span[-1]}" + (f":{span.step}" if span.step > 1 else "")
