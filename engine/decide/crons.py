"""Setting, pausing and removing schedules."""

import msgspec

from rota.engine.access import Role
from rota.engine.decide.context import Context
from rota.engine.decide.submit import submit
from rota.engine.decide.workflows import checked_parts
from rota.engine.syntax.crontab import parse_schedule
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Cron
from rota.projections.state import Recurrence

MAX_CRONS_PER_USER = 100
# A tick and all that it submits share one commit.
MAX_RECURRING_JOBS = 1000
MAX_WORK_BYTES = 6 * 2**20


def set_cron(context: Context, request: rq.SetCron) -> list[ev.Event]:
    own = context.state.crons.get(context.user, {})
    if request.name not in own and len(own) >= MAX_CRONS_PER_USER:
        raise Refusal(f"a user may have {MAX_CRONS_PER_USER} schedules")
    if parse_schedule(request.schedule, request.time_zone).next_tick_us(context.now_us) is None:
        raise Refusal(
            f"the schedule {request.schedule[:80]!r} names no day that exists", "schedule"
        )
    _check_work(context, request.work)
    cron = Cron(
        context.user,
        request.name,
        " ".join(request.schedule.split()),
        request.time_zone,
        request.overlap,
        request.missed,
        "job" if isinstance(request.work, rq.Submit) else "workflow",
        context.state.next_job_id,
    )
    return [ev.CronSet(cron)]


def _check_work(context: Context, work: rq.Submit | rq.SubmitWorkflow) -> None:
    if work.request_id or (isinstance(work, rq.Submit) and work.test_only):
        raise Refusal("recurring work has no request id, and is no test", "work")
    for spec in [work.spec] if isinstance(work, rq.Submit) else work.specs:
        for field in ("begin_us", "deadline_us", "interactive"):
            if getattr(spec, field):
                raise Refusal("a recurring job has no fixed times, and is not interactive", field)
    if isinstance(work, rq.SubmitWorkflow) and len(work.jobs) > MAX_RECURRING_JOBS:
        raise Refusal(f"a recurring workflow may have {MAX_RECURRING_JOBS} jobs")
    if len(msgspec.msgpack.encode(work)) > MAX_WORK_BYTES:
        raise Refusal(f"recurring work may have {MAX_WORK_BYTES} bytes, with its environment")
    if isinstance(work, rq.Submit):
        submit(context, work)
    else:
        list(checked_parts(context, work))


def _select_own(context: Context, user: str, name: str) -> Recurrence:
    user = user or context.user
    if user != context.user:
        context.require(Role.OPERATOR, f"change a schedule of {user}'s")
    if entry := context.state.crons.get(user, {}).get(name):
        return entry
    raise Refusal(f"{user} has no schedule {name[:128]!r}; `rota cron list` shows them", "name")


def remove(context: Context, request: rq.RemoveCron) -> list[ev.Event]:
    cron = _select_own(context, request.user, request.name).cron
    return [ev.CronRemoved(cron.user, cron.name)]


def pause(context: Context, request: rq.PauseCron) -> list[ev.Event]:
    entry = _select_own(context, request.user, request.name)
    if entry.paused == request.paused:
        return []
    return [ev.CronPaused(entry.cron.user, entry.cron.name, request.paused)]
