"""Which payloads a launch needs, and which ones an event is the end of."""

from collections.abc import Iterable

from rota.engine.agent.protocol import Orders
from rota.events import types as ev
from rota.projections.state import State


def shared_scripts(state: State, orders: Iterable[Orders]) -> dict[int, tuple[int, int]]:
    """A workflow's jobs have no payloads of their own, so its environment is not copied."""
    found = {}
    for job_id in (job_id for each in orders for job_id in each.briefs) if state.graphs else ():
        if (job := state.job(job_id)) and (graph := state.graphs.get(job.workflow_id)):
            stage = graph.stages[job.stage]
            found[job_id] = (stage.payload_id, stage.slot)
    return found


def dropped_by(state: State, event: ev.Event) -> list[int]:
    """Ask before the event is folded."""
    match event:
        case ev.JobsRetired():
            return [each for each in event.job_ids if not state.ended[each].workflow_id]
        case ev.WorkflowRetired() | ev.WorkflowAbandoned():
            return state.graphs[event.workflow_id].payload_ids
        case ev.CronSet() if old := state.crons.get(event.cron.user, {}).get(event.cron.name):
            return [old.cron.payload_id]
        case ev.CronRemoved():
            return [state.crons[event.user][event.name].cron.payload_id]
        case ev.RemoteAdded() if event.remote.name in state.remotes:
            return [state.remotes[event.remote.name].payload_id]
        case ev.RemoteRemoved():
            return [state.remotes[event.name].payload_id]
    return []
