"""Turns a request into events, or refuses it. Nothing here changes the state."""

from collections.abc import Callable
from typing import Any

from rota.engine.decide import configure, jobs, maintenance, reservations, submit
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
    rq.Reconfigure: configure.reconfigure,
    rq.DrainNodes: maintenance.drain,
    rq.ResumeNodes: maintenance.resume,
    rq.RemoveNodes: maintenance.remove,
    rq.CreateReservation: reservations.create,
    rq.DeleteReservation: reservations.delete,
}


def decide(context: Context, request: rq.Request) -> list[Event]:
    """Raises Refusal. A request whose effect is already there gives no events."""
    return _DECIDERS[type(request)](context, request)
