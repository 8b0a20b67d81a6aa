"""What the events about producers and their requests mean."""

from collections.abc import Callable
from typing import Any

from rota.events import types as ev
from rota.projections.state import Intake, State

BY_PRODUCER = "producer:"
REQUESTS_PER_GENERATION = 100_000


def _added(state: State, event: ev.ProducerAdded) -> None:
    intake = state.producers.setdefault(event.producer.name, Intake(event.producer))
    intake.producer, intake.topic, intake.topic_id = event.producer, event.topic, event.topic_id
    intake.next_offset = event.next_offset


def _removed(state: State, event: ev.ProducerRemoved) -> None:
    del state.producers[event.name]


def _read(state: State, event: ev.RecordEvent) -> None:
    intake = state.producers[event.producer]
    intake.next_offset = event.offset + 1
    intake.accepted += isinstance(event, ev.RequestAccepted)
    intake.refused += isinstance(event, ev.RequestRefused)
    if event.request_id:
        # Each has a memory of its own, which no other's flood can wash out.
        if len(intake.requests) >= REQUESTS_PER_GENERATION:
            intake.older_requests, intake.requests = intake.requests, {}
        intake.requests[event.request_id] = (
            event.job_id if isinstance(event, ev.RequestAccepted) else 0
        )


FOLDS: dict[type, Callable[[State, Any], None]] = {
    ev.ProducerAdded: _added,
    ev.ProducerRemoved: _removed,
    ev.RequestAccepted: _read,
    ev.RequestRefused: _read,
    ev.RequestRepeated: _read,
}
