"""The rows of the views: which ones an event changes, and the state that they hold.

A row is a record of the state, as JSON. A history row is the event's own Avro bytes, in base64.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec

from rota.errors import RotaError
from rota.events import types as ev
from rota.events.codec import decode
from rota.projections import flow_rows
from rota.projections.fold import fold
from rota.projections.state import Cluster, Job, Node, Run, State, Usage, owner_key
from rota.projections.views import Changes, Query, Rows, Table

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode

# What the scheduler needs: the queue and node projections.
LIVE_TABLES: Query = dict.fromkeys(
    (Table.CLUSTER, Table.NODES, Table.USAGE, Table.ACTIVE_JOBS, Table.ACTIVE_RUNS)
)


class RowWriter:
    """Folds events, and notes which rows they touch. Each is rendered once per batch."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._touched: defaultdict[Table, dict[str, object]] = defaultdict(dict)

    def apply(self, event: ev.Event, record: bytes) -> None:
        state, touched = self.state, self._touched
        run = fold(state, event)
        if isinstance(event, ev.JobEvent):
            job = state.jobs.get(event.job_id) or state.ended[event.job_id]
            self._move(str(job.id), job, Table.ACTIVE_JOBS, Table.ENDED_JOBS)
            touched[Table.HISTORY][f"{job.id}:{job.events}"] = b64encode(record)
            if run is not None:
                self._touch_run(run)
                if run.ended_us is not None or (
                    isinstance(event, ev.JobAllocated) and event.charge
                ):
                    key = owner_key(job.spec.account, job.user)
                    touched[Table.USAGE][key] = state.usage.get(key)
            elif isinstance(event, ev.JobStopped | ev.JobRequeued):
                for stopping in state.runs_of(job, event.tasks):
                    self._touch_run(stopping)
            elif isinstance(event, ev.JobSubmitted) and event.workflow_id:
                flow_rows.touch_stages(state, touched, event.workflow_id, [event.stage])
        elif isinstance(event, ev.FlowEvent):
            flow_rows.touch(state, touched, event)
        elif isinstance(event, ev.NodeEvent):
            touched[Table.NODES][event.node] = state.nodes[event.node]
        elif isinstance(event, ev.NodesEvent):
            touched[Table.NODES] |= {name: state.nodes.get(name) for name in event.nodes}
        elif not isinstance(event, ev.Bookkeeping):
            touched[Table.CLUSTER]["cluster"] = state.cluster
            if isinstance(event, ev.EpochStarted):
                touched[Table.NODES].update(state.nodes)
            elif isinstance(event, ev.ConfigApplied):
                touched[Table.CONFIGS][str(state.cluster.config_version)] = b64encode(record)

    def take_changes(self) -> Changes:
        touched, self._touched = self._touched, defaultdict(dict)
        return {
            table: {
                key: row if row is None or isinstance(row, bytes) else _encode(row)
                for key, row in rows.items()
            }
            for table, rows in touched.items()
        }

    def _move(self, key: str, row: Job | Run, active: Table, ended: Table) -> None:
        here, gone = (active, ended) if row.ended_us is None else (ended, active)
        self._touched[here][key] = row
        self._touched[gone][key] = None

    def _touch_run(self, run: Run) -> None:
        self._move(str(run.task_id), run, Table.ACTIVE_RUNS, Table.ENDED_RUNS)
        for share in run.shares:
            self._touched[Table.NODES][share.node] = self.state.nodes[share.node]


def parse_rows(rows: dict[str, bytes], kind: type[T]) -> list[T]:
    with _reporting_damage():
        return msgspec.json.decode(b"[%b]" % b",".join(rows.values()), type=list[kind])  # type: ignore[valid-type]


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise RotaError(f"the views are damaged ({error}); run `rota rebuild`") from error


def history_keys(job: Job) -> list[str]:
    return [f"{job.id}:{number}" for number in range(1, job.events + 1)]


def parse_history(rows: dict[str, bytes]) -> list[ev.Event]:
    with _reporting_damage():
        return sorted(map(decode, map(b64decode, rows.values())), key=lambda event: event.seq)


def live_state(position: int, rows: Rows) -> State:
    """A state with whichever of `LIVE_TABLES` were read, and nothing about ended jobs."""
    state = State(seq=position)
    for cluster in parse_rows(rows.get(Table.CLUSTER, {}), Cluster):
        state.cluster = cluster
    state.nodes = {node.name: node for node in parse_rows(rows.get(Table.NODES, {}), Node)}
    for usage in parse_rows(rows.get(Table.USAGE, {}), Usage):
        state.usage[owner_key(usage.account, usage.user)] = usage
    jobs = sorted(parse_rows(rows.get(Table.ACTIVE_JOBS, {}), Job), key=lambda job: job.id)
    state.jobs = {job.id: job for job in jobs}
    state.next_job_id = jobs[-1].id + jobs[-1].size if jobs else 1
    for run in parse_rows(rows.get(Table.ACTIVE_RUNS, {}), Run):
        state.runs[run.task_id] = run
        for name, count in (run.licenses or {}).items():
            state.licenses_used[name] = state.licenses_used.get(name, 0) + count
    return state
