"""Compares the views and the snapshots with a replay of the whole log."""

import time
from collections.abc import Iterator

from msgspec import Struct

from rota.events.log import Log
from rota.projections.replay import read_events
from rota.projections.rows import RowWriter, parse_rows
from rota.projections.snapshots import decode_snapshot
from rota.projections.state import Run, State
from rota.projections.views import Rows, Table, ViewStore

# How long views that are behind may stand still before they count as stale.
PATIENCE_S = 2.0


class Verdict(Struct):
    events: int
    rows: int
    snapshots: int
    problems: list[str]


def verify(log: Log, views: ViewStore) -> Verdict:
    """Safe on a busy cluster: the views are compared at the position that they have reached."""
    snapshots = dict(log.snapshots())
    position, found = views.read(dict.fromkeys(Table))
    writer = RowWriter(State())
    state = writer.state
    problems: list[str] = []
    for event, record in read_events(log, 0):
        writer.apply(event, record)
        if state.seq in snapshots:
            problems += _check_snapshot(state, snapshots[state.seq])
        if state.seq == position:
            problems += _check_rows(writer, found)
    problems += [
        f"the snapshot at event {seq} is past the end of the log"
        for seq in snapshots
        if seq > state.seq
    ]
    if position == 0 < state.seq:
        problems.append(f"the views are empty, and the log has {state.seq} events")
    elif position > state.seq or not _reaches(views, state.seq):
        problems.append(f"the views are at event {position}, and the log is at {state.seq}")
    return Verdict(
        state.seq, sum(map(len, found.values())), len(snapshots), list(dict.fromkeys(problems))
    )


def _reaches(views: ViewStore, seq: int) -> bool:
    position, moved_at = 0, time.monotonic()
    while (latest := views.read({})[0]) < seq:
        if latest > position:
            position, moved_at = latest, time.monotonic()
        elif time.monotonic() - moved_at > PATIENCE_S:
            return False
        time.sleep(0.02)
    return True


def _check_snapshot(state: State, snapshot: bytes) -> Iterator[str]:
    try:
        if decode_snapshot(snapshot) != state:
            yield f"the snapshot at event {state.seq} differs from the log"
    except ValueError as error:
        yield f"the snapshot at event {state.seq} is damaged: {error}"


def _check_rows(writer: RowWriter, found: Rows) -> Iterator[str]:
    expected = writer.take_changes()
    for table in Table:
        rows = expected.get(table, {})
        for key in sorted(rows.keys() | found[table].keys()):
            right, actual = rows.get(key), found[table].get(key)
            if right != actual:
                fault = "differs from the log"
                if right is None or actual is None:
                    fault = "is not in the log" if actual else "is missing"
                yield f"{_subject(table, key, right)}: its row in {table} {fault}"


def _subject(table: Table, key: str, right: bytes | None) -> str:
    match table:
        case Table.ACTIVE_RUNS | Table.ENDED_RUNS if right:
            return f"job {parse_rows({key: right}, Run)[0].label}"
        case Table.CLUSTER:
            return "the cluster"
        case Table.NODES:
            return f"node {key}"
        case Table.USAGE:
            return f"the usage of {key}"
        case Table.WORKFLOWS | Table.STAGES:
            return f"workflow {key.partition(':')[0]}"
        case Table.CRONS | Table.SIGNALS | Table.REMOTES:
            return key
        case Table.CONFIGS:
            return f"version {key} of the configuration"
    return f"job {key.partition(':')[0]}"
