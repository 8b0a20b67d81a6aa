"""The gateway's part in producers: it makes their topics, and lists them."""

import threading
from contextlib import closing

from rota.engine.access import Role, require, role_of
from rota.events.log import Log
from rota.events.requests import AddProducer
from rota.gateway.answers import ProducerObject
from rota.projections.state import State


def open_topic(log: Log, state: State, user: str, request: AddProducer) -> None:
    """Fills in the request. The controller checks the role again, but makes no topic."""
    require(user, role_of(state.cluster, user), Role.ADMINISTRATOR, "add a producer")
    with closing(log.mailbox(request.producer.name, threading.Event())) as mailbox:
        request.topic, request.topic_id = mailbox.topic, mailbox.identity
        request.end_offset = mailbox.end()


def listing(log: Log, state: State) -> list[ProducerObject]:
    return [
        ProducerObject(
            name=each.producer.name,
            users=each.producer.users,
            role=each.producer.role,
            schema_registry=each.producer.schema_registry,
            topic=each.topic,
            kafka=log.client_settings,
            next_offset=each.next_offset,
            accepted=each.accepted,
            refused=each.refused,
        )
        for each in list(state.producers.values())
    ]
