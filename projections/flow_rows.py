"""Which rows an event about a workflow, a schedule or an outside fact changes."""

from collections.abc import Iterable, Mapping

from rota.events import types as ev
from rota.projections.state import State
from rota.projections.views import Table

Touched = Mapping[Table, dict[str, object]]


def stage_key(workflow_id: int, position: int) -> str:
    return f"{workflow_id}:{position}"


def touch_stages(state: State, touched: Touched, workflow_id: int, which: Iterable[int]) -> None:
    touched[Table.WORKFLOWS][str(workflow_id)] = state.workflows[workflow_id]
    stages = state.graphs[workflow_id].stages
    touched[Table.STAGES].update((stage_key(workflow_id, at), stages[at]) for at in which)


def touch(state: State, touched: Touched, event: ev.FlowEvent) -> None:
    match event:
        case ev.WorkflowPlanned():
            size = len(state.graphs[event.workflow_id].stages)
            touch_stages(state, touched, event.workflow_id, range(size - len(event.stages), size))
        case ev.StageEnded():
            touch_stages(state, touched, event.workflow_id, [event.stage])
        case ev.WorkflowResumed():
            stages = enumerate(state.graphs[event.workflow_id].stages)
            touch_stages(state, touched, event.workflow_id, (at for at, s in stages if s.left))
        case ev.WorkflowAbandoned():
            touched[Table.WORKFLOWS][str(event.workflow_id)] = None
            keys = (stage_key(event.workflow_id, at) for at in range(event.size))
            touched[Table.STAGES].update(dict.fromkeys(keys))
        case ev.WorkflowRetired():
            pass  # Its rows stay, as an ended job's do.
        case ev.WorkflowEvent():
            touch_stages(state, touched, event.workflow_id, ())
        case ev.CronSet():
            _touch_cron(state, touched, event.cron.user, event.cron.name)
        case ev.CronEvent():
            _touch_cron(state, touched, event.user, event.name)
        case ev.SignalSent():
            touched[Table.SIGNALS][f"{event.user}/{event.name}"] = event
        case ev.SignalCleared():
            touched[Table.SIGNALS][f"{event.user}/{event.name}"] = None
        case ev.RemoteAdded():
            touched[Table.REMOTES][event.remote.name] = event.remote
        case ev.RemoteRemoved():
            touched[Table.REMOTES][event.name] = None


def _touch_cron(state: State, touched: Touched, user: str, name: str) -> None:
    touched[Table.CRONS][f"{user}/{name}"] = state.crons.get(user, {}).get(name)
