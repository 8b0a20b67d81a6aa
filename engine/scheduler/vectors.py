"""Sets of nodes as bitmaps, and amounts of several resources as one integer."""

from collections.abc import Iterator, Mapping

NEVER = 2**62
"""An instant after all others."""


def members(nodes: int) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


class Space:
    """Gives each resource a field of bits, with a spare bit above it.

    Set all the spare bits and subtract: a field that was too small borrows its own spare bit and
    disturbs no other. So one subtraction compares every resource, here and in NumPy.
    """

    def __init__(self, maxima: Mapping[str, int]) -> None:
        self._fields: dict[str, tuple[int, int]] = {}
        self.masks: dict[str, int] = {}
        self.guard = self.bits = 0
        for name, most in maxima.items():
            width = most.bit_length()
            self._fields[name] = (self.bits, (1 << width) - 1)
            self.masks[name] = ((1 << width) - 1) << self.bits
            self.guard |= 1 << (self.bits + width)
            self.bits += width + 1

    def can_hold(self, amounts: Mapping[str, int]) -> bool:
        return all(count <= self._fields.get(name, (0, 0))[1] for name, count in amounts.items())

    def pack(self, amounts: Mapping[str, int]) -> int:
        """Cuts off what it cannot hold: a job may outlive the resources that it was given."""
        vector = 0
        for name, count in amounts.items():
            if field := self._fields.get(name):
                vector |= (count if count < field[1] else field[1]) << field[0]
        return vector

    def unpack(self, vector: int) -> dict[str, int]:
        return {
            name: count
            for name, (shift, most) in self._fields.items()
            if (count := vector >> shift & most)
        }

    def amount(self, vector: int, name: str) -> int:
        shift, most = self._fields[name]
        return vector >> shift & most

    def fits(self, room: int, need: int) -> bool:
        return (room | self.guard) - need & self.guard == self.guard

    def lesser(self, one: int, other: int) -> int:
        """Field by field."""
        spare = (one | self.guard) - other & self.guard
        if spare == self.guard:
            return other
        return sum([min(one & mask, other & mask) for mask in self.masks.values()])

    def plus(self, room: int, more: int, most: int) -> int:
        """Stops at `most`."""
        return room + self.lesser(more, self.minus(most, room))

    def minus(self, room: int, need: int) -> int:
        """Stops at zero."""
        return room - self.lesser(room, need)
