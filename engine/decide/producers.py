"""Adding and removing producers, and whom one may act as."""

import re

import msgspec

from rota.engine.access import Role, role_of
from rota.engine.decide.context import Context
from rota.engine.syntax import unknown
from rota.errors import Forbidden, Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Name, Producer
from rota.projections.state import Cluster

MAX_PRODUCERS = 200
EVERYONE = "all"


def add(context: Context, request: rq.AddProducer) -> list[ev.Event]:
    producer, state = request.producer, context.state
    if state.cluster.owner != "root" and set(producer.users) - {state.cluster.owner, EVERYONE}:
        raise Refusal(f"this cluster serves only {state.cluster.owner}", "users")
    if producer.schema_registry and not re.fullmatch(
        r"https?://[!-?A-~]+", producer.schema_registry
    ):
        problem = "expected an http or https URL without credentials, since it goes into the log"
        raise Refusal(problem, "schema_registry")
    known = state.producers.get(producer.name)
    if known is None and len(state.producers) >= MAX_PRODUCERS:
        raise Refusal(f"a cluster may have {MAX_PRODUCERS} producers")
    if known is None:  # Whatever was written before it was added has nobody's leave.
        return [ev.ProducerAdded(producer, request.topic, request.topic_id, request.end_offset)]
    next_offset = known.next_offset if known.topic_id == request.topic_id else 0
    return [ev.ProducerAdded(producer, request.topic, request.topic_id, next_offset)]


def remove(context: Context, request: rq.RemoveProducer) -> list[ev.Event]:
    if request.name not in context.state.producers:
        raise unknown("producer", request.name, context.state.producers, "name")
    return [ev.ProducerRemoved(request.name)]


def acting_user(cluster: Cluster, producer: Producer, wanted: str) -> str:
    """`all` leaves out those whose jobs could take the cluster over: they have to be named."""
    named = [name for name in producer.users if name != EVERYONE]
    user = wanted or next(iter(named), "") or (cluster.owner if cluster.owner != "root" else "")
    if not user:
        raise Refusal(f"producer {producer.name} has no default user, so a request must name one")
    is_ordinary = cluster.owner != "root" or role_of(cluster, user) is Role.USER
    if user not in named and not (EVERYONE in producer.users and is_ordinary and _is_name(user)):
        raise Forbidden(f"producer {producer.name} may not act as {user[:128]}")
    return user


def _is_name(text: str) -> bool:
    try:
        return bool(msgspec.convert(text, Name))
    except msgspec.ValidationError:
        return False
