"""What the events about workflows, schedules and outside facts mean."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from rota.events import types as ev
from rota.events.model import StageState, WorkflowState
from rota.projections import ranges
from rota.projections.arrays import parse_indices
from rota.projections.state import Graph, Recurrence, Stage, State, Workflow

T = TypeVar("T")


def _use_up(state: State, number: int) -> None:
    state.next_job_id = number + 1
    ranges.assign(state.not_jobs, number, number + 1, True)


def _opened(state: State, event: ev.WorkflowOpened) -> None:
    at = event.workflow_id
    state.workflows[at] = Workflow(at, event.user, event.name, event.size, event.time_us)
    state.graphs[at] = Graph()
    _use_up(state, at)


def _planned(state: State, event: ev.WorkflowPlanned) -> None:
    graph = state.graphs[event.workflow_id]
    graph.recipes += event.recipes
    graph.payload_ids.append(event.payload_id)
    for slot, plan in enumerate(event.stages):
        tasks = parse_indices(graph.recipes[plan.recipe].spec.array).size
        graph.stages.append(Stage(plan, tasks, (0, tasks), event.payload_id, slot))
    _use_up(state, event.payload_id)


def _accepted(state: State, event: ev.WorkflowAccepted) -> None:
    workflow = state.workflows[event.workflow_id]
    workflow.state, workflow.counts = WorkflowState.RUNNING, {StageState.WAITING: workflow.size}


def _forgotten(state: State, event: ev.WorkflowEvent) -> None:
    del state.workflows[event.workflow_id], state.graphs[event.workflow_id]


def _move(state: State, workflow_id: int, position: int, to: StageState) -> Stage:
    counts, stage = state.workflows[workflow_id].counts, state.graphs[workflow_id].stages[position]
    counts[to] = counts.get(to, 0) + 1
    counts[stage.state] -= 1
    if not counts[stage.state]:
        del counts[stage.state]
    stage.state = to
    return stage


def stage_submitted(state: State, event: ev.JobSubmitted) -> None:
    _move(state, event.workflow_id, event.stage, StageState.SUBMITTED).job_id = event.job_id


def _stage_ended(state: State, event: ev.StageEnded) -> None:
    _move(state, event.workflow_id, event.stage, event.state).left = event.left


def _cancelled(state: State, event: ev.WorkflowCancelled) -> None:
    state.workflows[event.workflow_id].state = WorkflowState.CANCELLING


def _resumed(state: State, event: ev.WorkflowResumed) -> None:
    workflow, stages = state.workflows[event.workflow_id], state.graphs[event.workflow_id].stages
    waiting = StageState.WAITING
    for stage in stages:
        if stage.left:
            stage.state = waiting
    workflow.counts = dict(Counter(stage.state for stage in stages))
    workflow.state, workflow.ended_us = WorkflowState.RUNNING, None


def _ended(state: State, event: ev.WorkflowEnded) -> None:
    workflow = state.workflows[event.workflow_id]
    workflow.state, workflow.ended_us = event.state, event.time_us


def _cron_set(state: State, event: ev.CronSet) -> None:
    cron = event.cron
    own = state.crons.setdefault(cron.user, {})
    entry = own.setdefault(cron.name, Recurrence(cron, event.time_us))
    if entry.cron.kind != cron.kind:
        entry.last_run_id = 0
    entry.cron, entry.seen_us, entry.problem = cron, event.time_us, ""
    _use_up(state, cron.payload_id)


def _cron_paused(state: State, event: ev.CronPaused) -> None:
    entry = state.crons[event.user][event.name]
    entry.paused, entry.seen_us = event.paused, event.time_us


def _cron_ticked(state: State, event: ev.CronTicked) -> None:
    entry = state.crons[event.user][event.name]
    entry.seen_us, entry.last_tick_us, entry.problem = event.time_us, event.tick_us, event.problem
    entry.last_run_id = event.run_id or entry.last_run_id


def _signal_sent(state: State, event: ev.SignalSent) -> None:
    own = state.signals.setdefault(event.user, {})
    own.pop(event.name, None)
    own[event.name] = event.ready


def _remove(by_user: dict[str, dict[str, T]], user: str, name: str) -> None:
    del by_user[user][name]
    if not by_user[user]:
        del by_user[user]


def _remote_added(state: State, event: ev.RemoteAdded) -> None:
    state.remotes[event.remote.name] = event.remote
    _use_up(state, event.remote.payload_id)


def _remote_removed(state: State, event: ev.RemoteRemoved) -> None:
    del state.remotes[event.name]


FOLDS: dict[type, Callable[[State, Any], None]] = {
    ev.WorkflowOpened: _opened,
    ev.WorkflowPlanned: _planned,
    ev.WorkflowAccepted: _accepted,
    ev.WorkflowAbandoned: _forgotten,
    ev.WorkflowRetired: _forgotten,
    ev.StageEnded: _stage_ended,
    ev.WorkflowCancelled: _cancelled,
    ev.WorkflowResumed: _resumed,
    ev.WorkflowEnded: _ended,
    ev.CronSet: _cron_set,
    ev.CronPaused: _cron_paused,
    ev.CronTicked: _cron_ticked,
    ev.CronRemoved: lambda state, event: _remove(state.crons, event.user, event.name),
    ev.SignalSent: _signal_sent,
    ev.SignalCleared: lambda state, event: _remove(state.signals, event.user, event.name),
    ev.RemoteAdded: _remote_added,
    ev.RemoteRemoved: _remote_removed,
}
