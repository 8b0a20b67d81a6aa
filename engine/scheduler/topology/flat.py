"""Nodes in a line. A job gets the shortest run of neighbours that holds it, or else few runs."""

from collections.abc import Iterator

from rota.engine.scheduler.topology.base import Topology, Want, best_fit


class Flat(Topology):
    guides_placement = True

    def proposals(self, want: Want) -> Iterator[list[int]]:
        yield best_fit(_runs(want.usable), want)
        yield [want.usable]


def _runs(nodes: int) -> Iterator[int]:
    while nodes:
        # Adding the lowest bit carries through the lowest run of ones, and clears it.
        rest = nodes & nodes + (nodes & -nodes)
        yield nodes ^ rest
        nodes = rest
