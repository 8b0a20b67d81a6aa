"""What a schedule's tick does. Its event shares a commit with what it submits, so it fires once."""

import msgspec

from rota.engine.core import Core
from rota.engine.decide import Context
from rota.engine.dispatch.attempts import CONTROLLER
from rota.engine.syntax.crontab import parse_schedule
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import MINUTE_US, Cron
from rota.projections.state import Recurrence

GRACE_US = 5 * MINUTE_US
"""A tick that is dealt with later than this was missed."""


def tick(core: Core, cron: Cron, payload: bytes | None) -> None:
    """It does nothing unless a tick is due, so it may be called at any time, and again."""
    entry = core.state.crons.get(cron.user, {}).get(cron.name)
    if entry is None or entry.cron != cron or entry.paused:
        return
    schedule, now_us = parse_schedule(cron.schedule, cron.time_zone), core.now_us
    tick_us = schedule.next_tick_us(entry.seen_us)
    if tick_us is None or tick_us > now_us:
        return
    while (
        later_us := schedule.next_tick_us(max(tick_us, now_us - GRACE_US))
    ) and later_us <= now_us:
        tick_us = later_us
    event = ev.CronTicked(cron.user, cron.name, tick_us)
    try:
        if tick_us <= now_us - GRACE_US and cron.missed == "skip":
            raise Refusal("it was missed while the cluster was down")
        event.run_id = _submit(core, entry, payload)
    except Refusal as refusal:
        event.problem = str(refusal)
    core.record(event, CONTROLLER)


def _submit(core: Core, entry: Recurrence, payload: bytes | None) -> int:
    cron, state, last = entry.cron, core.state, entry.last_run_id
    try:
        work = msgspec.msgpack.decode(payload or b"", type=rq.Submit | rq.SubmitWorkflow)
    except msgspec.DecodeError as error:
        raise Refusal(
            "what it submits cannot be read from the log's store; add it again"
        ) from error
    stop: rq.Request | None = None
    if cron.kind == "job" and last in state.jobs:
        stop = rq.Cancel(str(last))
    elif cron.kind == "workflow" and last in state.workflows and not state.workflows[last].ended_us:
        stop = rq.CancelWorkflow(last)
    if stop and cron.overlap == "skip":
        raise Refusal(f"{cron.kind} {last} had not ended")
    context = Context(state, core.scheduler, cron.user, core.now_us, [])
    if isinstance(work, rq.Submit):
        run_id = core.carry_out(context, work).job_id or 0
    else:
        run_id = core.arrivals.take_at_once(context, work)
    if stop and cron.overlap == "replace":  # Only now, since the new one might have been refused.
        core.carry_out(context, stop)
    return run_id
