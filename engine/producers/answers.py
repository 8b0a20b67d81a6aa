"""Gives each of a producer's records its one event, which also marks how far the topic is read."""

from collections.abc import Iterable

from rota.engine.core import Core
from rota.engine.decide import Context
from rota.engine.decide.producers import acting_user
from rota.engine.producers.letters import MAX_REASON_CHARACTERS, Letter
from rota.errors import Refusal
from rota.events import types as ev
from rota.projections.producer_folds import BY_PRODUCER
from rota.projections.state import Intake


def answer_all(core: Core, name: str, topic_id: str, letters: Iterable[Letter]) -> None:
    """Those that were read before the producer changed, or have been answered, are left out."""
    intake = core.state.producers.get(name)
    for letter in letters:
        if intake and intake.topic_id == topic_id and letter.offset >= intake.next_offset:
            core.record(_answer(core, intake, letter), BY_PRODUCER + name)


def _answer(core: Core, intake: Intake, letter: Letter) -> ev.Event:
    place, request_id = (intake.producer.name, intake.topic, letter.offset), letter.request_id
    job_id = intake.requests.get(request_id, intake.older_requests.get(request_id))
    if job_id is not None:
        return ev.RequestRepeated(*place, request_id, job_id)
    try:
        if letter.request is None:
            raise Refusal(letter.problem)
        user = acting_user(core.state.cluster, intake.producer, letter.user)
        context = Context(core.state, core.scheduler, user, core.now_us, [], intake.producer)
        reply = core.carry_out(context, letter.request)
    except Refusal as refusal:
        return ev.RequestRefused(
            *place, str(refusal)[:MAX_REASON_CHARACTERS], request_id=request_id
        )
    return ev.RequestAccepted(
        *place, user, reply.job_id or 0, reply.warnings, request_id=request_id
    )
