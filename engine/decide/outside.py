"""Signals, and the other clusters that jobs may depend on."""

import re

from rota.engine.decide.context import Context
from rota.engine.syntax import unknown
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Remote

MAX_SIGNALS_PER_USER = 10_000
MAX_REMOTES = 32

_ADDRESS = re.compile(r"(?:[A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\]):([0-9]{1,5})")


def notify(context: Context, request: rq.Notify) -> list[ev.Event]:
    """Everybody has signals of their own, so nobody can meet a wait that did not name them."""
    user, name = context.user, request.name
    own = context.state.signals.get(user, {})
    if request.outcome == "clear":
        return [ev.SignalCleared(user, name)] if name in own else []
    sent = ev.SignalSent(user, name, request.outcome == "ready")
    if name not in own and len(own) >= MAX_SIGNALS_PER_USER:
        return [ev.SignalCleared(user, next(iter(own))), sent]
    return [sent]


def add_remote(context: Context, request: rq.AddRemote) -> list[ev.Event]:
    state = context.state
    if request.name not in state.remotes and len(state.remotes) >= MAX_REMOTES:
        raise Refusal(f"a cluster may follow {MAX_REMOTES} others")
    if not (match := _ADDRESS.fullmatch(request.address)) or not 0 < int(match[1]) < 2**16:
        raise Refusal("expected the HOST:PORT of the other cluster's gateway", "address")
    if not re.fullmatch(r"rota_[0-9a-f_]+", request.token):
        raise Refusal("expected a token from the other cluster's `rota token create`", "token")
    return [ev.RemoteAdded(Remote(request.name, request.address, state.next_job_id))]


def remove_remote(context: Context, request: rq.RemoveRemote) -> list[ev.Event]:
    if request.name not in context.state.remotes:
        raise unknown("remote cluster", request.name, context.state.remotes, "name")
    return [ev.RemoteRemoved(request.name)]
