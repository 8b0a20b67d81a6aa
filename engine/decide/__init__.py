"""Turns a request into events, or refuses it. Nothing here changes the state."""

from collections.abc import Callable
from typing import Any

from rota.engine.access import Role, check_served
from rota.engine.decide import (
    configure,
    crons,
    jobs,
    maintenance,
    outside,
    producers,
    reservations,
    steps,
    submit,
    tokens,
    workflows,
)
from rota.engine.decide.context import Context
from rota.events import requests as rq
from rota.events.types import Event

__all__ = ["Context", "decide"]

_DECIDERS: dict[type, Callable[[Context, Any], list[Event]]] = {
    rq.Submit: submit.submit,
    rq.Update: submit.update,
    rq.Cancel: jobs.cancel,
    rq.CancelAll: jobs.cancel_all,
    rq.Hold: jobs.hold,
    rq.Release: jobs.release,
    rq.Requeue: jobs.requeue,
    rq.SendSignal: jobs.send_signal,
    rq.StartStep: steps.start,
    rq.IssueToken: tokens.issue,
    rq.RevokeToken: tokens.revoke,
    rq.RebootNodes: maintenance.reboot,
    rq.Reconfigure: configure.reconfigure,
    rq.DrainNodes: maintenance.drain,
    rq.ResumeNodes: maintenance.resume,
    rq.RemoveNodes: maintenance.remove,
    rq.CreateReservation: reservations.create,
    rq.DeleteReservation: reservations.delete,
    rq.AddProducer: producers.add,
    rq.RemoveProducer: producers.remove,
    rq.CancelWorkflow: workflows.cancel,
    rq.ResumeWorkflow: workflows.resume,
    rq.SetCron: crons.set_cron,
    rq.RemoveCron: crons.remove,
    rq.PauseCron: crons.pause,
    rq.Notify: outside.notify,
    rq.AddRemote: outside.add_remote,
    rq.RemoveRemote: outside.remove_remote,
    rq.Schedule: lambda context, request: [],
    rq.Inspect: lambda context, request: [],
}

# Anyone may send the other requests, and their deciders check whose job or token it is.
_RESTRICTED: dict[type, tuple[Role, str]] = {
    rq.DrainNodes: (Role.OPERATOR, "close nodes"),
    rq.ResumeNodes: (Role.OPERATOR, "resume nodes"),
    rq.CreateReservation: (Role.OPERATOR, "create a reservation"),
    rq.DeleteReservation: (Role.OPERATOR, "delete a reservation"),
    rq.CancelAll: (Role.ADMINISTRATOR, "cancel every job"),
    rq.RebootNodes: (Role.ADMINISTRATOR, "reboot nodes"),
    rq.RemoveNodes: (Role.ADMINISTRATOR, "remove nodes"),
    rq.AddProducer: (Role.ADMINISTRATOR, "add a producer"),
    rq.RemoveProducer: (Role.ADMINISTRATOR, "remove a producer"),
    rq.AddRemote: (Role.ADMINISTRATOR, "add a remote cluster"),
    rq.RemoveRemote: (Role.ADMINISTRATOR, "remove a remote cluster"),
    rq.Reconfigure: (Role.ADMINISTRATOR, "change the configuration"),
}


def decide(context: Context, request: rq.Request) -> list[Event]:
    """Raises Refusal. A request whose effect is already there gives no events."""
    check_served(context.state.cluster, context.user)
    if restriction := _RESTRICTED.get(type(request)):
        context.require(*restriction)
    return _DECIDERS[type(request)](context, request)
