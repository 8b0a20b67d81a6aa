"""The meters as one pass sees them: what runs, until it ends, and what the pass has promised.

Most counts never come near their cap, and their sum shows it. Only the others get a profile.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from rota.engine.scheduler.limits.meters import Allowance, Charge, Meter, charges
from rota.engine.scheduler.limits.rules import JOBS, TOGETHER
from rota.engine.scheduler.placement import Part, RoomOn
from rota.engine.scheduler.vectors import NEVER
from rota.events.model import GPU, SECOND_US

if TYPE_CHECKING:
    from rota.engine.scheduler.cycle import Cycle
    from rota.engine.scheduler.limits.profile import Profile

Count = tuple[Meter, int]
"""A meter at one place."""


class Ledger:
    def __init__(self, cycle: "Cycle") -> None:
        self._cycle = cycle
        self._promised: dict[Count, int] = {}
        self._spells: dict[Count, list[tuple[int, int, int]]] = {}
        self._profiles: dict[Count, Profile] = {}

    def book(self, charged: list[Charge], start_us: int, end_us: int, sign: int = 1) -> None:
        for meter, place, amount in charged:
            count = (meter, place)
            self._promised[count] = self._promised.get(count, 0) + sign * amount
            if count in self._profiles:
                self._profiles[count].add(start_us, end_us, sign * amount)
            else:
                self._spells.setdefault(count, []).append((start_us, end_us, sign * amount))

    def note_allocation(self, charged: list[Charge], end_us: int) -> None:
        for meter, place, amount in charged:
            if (meter, place) in self._profiles:
                self._profiles[meter, place].add(0, end_us, amount)

    def _profile(self, meter: Meter, place: int) -> "Profile":
        profile = self._profiles.get((meter, place))
        if profile is None:
            from rota.engine.scheduler.limits.profile import Profile  # NumPy is slow to import.

            now_us, end_of = self._cycle.now_us, self._cycle.capacity.expected_end_us
            ends = ((end_of(run), amount) for run, amount in meter.runs.get(place, {}).values())
            spells = [(0, end if end > now_us else now_us + SECOND_US, n) for end, n in ends]
            spells += self._spells.pop((meter, place), ())
            profile = self._profiles[meter, place] = Profile(spells)
        return profile

    def spare(self, meter: Meter, place: int, start_us: int, end_us: int, wanted: int) -> int:
        """How much of what is wanted stays within the cap throughout."""
        most = meter.cap.most[place]
        spare, promised = most - meter.used.get(place, 0), self._promised.get((meter, place), 0)
        if spare - promised >= wanted:
            return wanted
        if start_us <= self._cycle.now_us:
            if not promised:
                return spare
            wanted = min(wanted, spare)
        return min(wanted, most - self._profile(meter, place).peak(start_us, end_us))

    def earliest(self, allowance: Allowance, duration_us: int, from_us: int) -> int:
        """The first start at which the charges that are certain fit."""
        tight = [
            (meter, meter.cap.most[TOGETHER] - least)
            for meter, least in allowance.certain
            if meter.spare(TOGETHER) - self._promised.get((meter, TOGETHER), 0) < least
        ]
        if any(most < 0 for _, most in tight):
            return NEVER
        agreed = at = 0
        while agreed < len(tight):
            meter, most = tight[at % len(tight)]
            start_us = self._profile(meter, TOGETHER).earliest(from_us, duration_us, most)
            agreed = agreed + 1 if start_us == from_us else 1
            from_us, at = start_us, at + 1
        return from_us

    def place(
        self,
        allowance: Allowance,
        place: Callable[[int, RoomOn], list[Part] | None],
        nodes: int,
        room_on: RoomOn,
        start_us: int,
        end_us: int,
    ) -> list[Part] | None:
        """What `place` finds within every cap. A full host only takes that host away."""
        for meter, least in allowance.certain:
            if self.spare(meter, TOGETHER, start_us, end_us, least) < least:
                return None
        nodes &= allowance.nodes
        within = partial(self.within, allowance.local, start_us=start_us, end_us=end_us)
        # Hosts are seldom at a cap, so at first only those that are chosen are looked at.
        parts = place(nodes, room_on)
        if parts and allowance.local:
            taken, room_on = {part.node: part.vector for part in parts}, within(room_on)
            if list(map(within(taken.__getitem__), taken)) != list(taken.values()):
                parts = place(nodes, room_on)
        while parts and (excess := self.exceeded(allowance, parts, start_us, end_us)):
            nodes &= ~self._to_do_without(nodes, parts, *excess)
            parts = place(nodes, room_on)
        return parts

    def within(
        self, local: Sequence[tuple[Meter, int]], room_on: RoomOn, start_us: int, end_us: int
    ) -> RoomOn:
        """Each node's room, cut to what these meters have spare."""
        site = self._cycle.site

        def room_within_caps(node: int) -> int:
            room, bit = room_on(node), 1 << node
            for meter, most in local:
                cap = meter.cap
                if not cap.nodes & bit:
                    continue
                there = cap.amount(room)
                wanted, place = min(there, most), node if cap.rule.per_host else TOGETHER
                if (
                    wanted
                    and (spare := self.spare(meter, place, start_us, end_us, wanted)) < wanted
                ):
                    if cap.resource == JOBS:
                        return 0
                    names = [cap.resource] + [GPU] * (cap.resource in site.gpu_types)
                    excess = site.space.pack(dict.fromkeys(names, there - max(0, spare)))
                    room = site.space.minus(room, excess)
            return room

        return room_within_caps

    def exceeded(
        self, allowance: Allowance, parts: list[Part], start_us: int, end_us: int
    ) -> tuple[Meter, int] | None:
        """The first meter for which the parts are too much together, and what it has spare."""
        if not allowance.variable:
            return None
        holdings = [(part.node, part.vector) for part in parts]
        for meter, place, amount in charges(allowance.variable, holdings):
            if (spare := self.spare(meter, place, start_us, end_us, amount)) < amount:
                return meter, spare
        return None

    def _to_do_without(self, nodes: int, parts: list[Part], meter: Meter, spare: int) -> int:
        site, cap = self._cycle.site, meter.cap
        if not nodes & ~cap.nodes:  # Only another kind of node could cost less.
            dearest = max(parts, key=lambda part: cap.amount(part.vector))
            return site.kinds[site.capacity[dearest.node]]
        kept = 0
        for node, _, vector in parts:
            if cap.nodes >> node & 1 and cap.amount(vector) <= spare:
                kept, spare = kept | 1 << node, spare - cap.amount(vector)
        return cap.nodes & ~kept
