"""The view store: disposable tables of rows, and the number of the last event that they show.

A store is opened for one log's identity, and never shows rows that came from another log.
It may be wiped at any moment, and is then empty at position 0.
"""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Protocol

from rota.errors import Unavailable


class Table(StrEnum):
    CLUSTER = "cluster"
    NODES = "nodes"
    USAGE = "usage"
    ACTIVE_JOBS = "active_jobs"
    ENDED_JOBS = "ended_jobs"
    ACTIVE_RUNS = "active_runs"
    ENDED_RUNS = "ended_runs"
    HISTORY = "history"
    CONFIGS = "configs"
    WORKFLOWS = "workflows"
    STAGES = "stages"
    CRONS = "crons"
    SIGNALS = "signals"
    REMOTES = "remotes"


Rows = dict[Table, dict[str, bytes]]
Changes = Mapping[Table, Mapping[str, bytes | None]]
# The keys to read from each table; None is all of them.
Query = Mapping[Table, Collection[str] | None]


class ViewError(Unavailable):
    """The view store failed. Nothing is lost: the log has it all."""


class ViewStore(Protocol):
    """Safe to share between threads."""

    def read(self, query: Query) -> tuple[int, Rows]:
        """The position and those of the rows that exist, all from one moment."""

    def write(self, after_seq: int, upto_seq: int, changes: Changes) -> int:
        """Apply the changes and move to `upto_seq`, if `after_seq <= position < upto_seq`.

        Changes are whole rows (None deletes one), so they are right from any position in that
        range, and several projectors can share a store. Returns the position that it now has.
        """

    def clear(self) -> None: ...

    def close(self) -> None: ...
