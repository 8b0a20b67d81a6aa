"""The controller without its I/O: inputs and the time go in, and batches to commit come out.

Each event is folded as soon as it is decided, so the state runs ahead of the log. Whoever drives
the core must let nothing of a batch out before the batch is durable. The live controller, the
simulator and dry runs all drive this class.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from rota.engine import upkeep
from rota.engine.agent.protocol import Orders
from rota.engine.decide import Context, decide, steps, tokens
from rota.engine.dependencies import Dependencies
from rota.engine.dispatch import Dispatcher
from rota.engine.dispatch.attempts import CONTROLLER
from rota.engine.dispatch.outbox import Errand
from rota.engine.flows import payloads
from rota.engine.flows.arrivals import Arrivals
from rota.engine.flows.progress import Progress
from rota.engine.scheduler.candidates import Ask
from rota.engine.scheduler.passes import Pass
from rota.engine.scheduler.plugins import Loader
from rota.engine.scheduler.sanity import Sanity
from rota.engine.scheduler.scheduler import Scheduler
from rota.errors import Busy, Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.config import Almanac
from rota.events.model import JobState, Token, Trigger, WorkflowState
from rota.projections.fold import fold
from rota.projections.state import Job, State, request_key

SCHEDULER = "rota:scheduler"

_TRIGGERS: dict[type, Trigger] = {
    ev.JobSubmitted: Trigger.JOB_ARRIVED,
    ev.JobCompleted: Trigger.JOB_ENDED,
    ev.JobInterrupted: Trigger.JOB_ENDED,
    ev.ShareReleased: Trigger.JOB_ENDED,
    ev.JobUpdated: Trigger.JOB_CHANGED,
    ev.JobHeld: Trigger.JOB_CHANGED,
    ev.JobReleased: Trigger.JOB_CHANGED,
    ev.JobStopped: Trigger.JOB_CHANGED,
    ev.JobRequeued: Trigger.JOB_CHANGED,
    ev.DependencySettled: Trigger.JOB_CHANGED,
    ev.NodeJoined: Trigger.NODE_CHANGED,
    ev.NodeLeft: Trigger.NODE_CHANGED,
    ev.NodeHealthChanged: Trigger.NODE_CHANGED,
    ev.RebootRequested: Trigger.NODE_CHANGED,
    ev.NodesDrained: Trigger.NODE_CHANGED,
    ev.NodesResumed: Trigger.NODE_CHANGED,
    ev.ConfigApplied: Trigger.RECONFIGURED,
    ev.AlmanacRead: Trigger.RECONFIGURED,
    ev.ReservationCreated: Trigger.RECONFIGURED,
    ev.ReservationDeleted: Trigger.RECONFIGURED,
}
_MAY_MOVE_ALARMS = (
    ev.JobSubmitted,
    ev.JobUpdated,
    ev.JobReleased,
    ev.JobRequeued,
    ev.JobInterrupted,
    ev.DependencySettled,
)
_CHECKED_TRIGGERS = {Trigger.FIRST_RUN, Trigger.INTERVAL, Trigger.ON_DEMAND}
_PRECEDENCE = {trigger: at for at, trigger in enumerate(Trigger)}


class Batch(NamedTuple):
    events: list[ev.Event]
    payloads: dict[int, bytes | None]
    orders: dict[str, Orders]
    errands: list[Errand]
    shared_scripts: dict[int, tuple[int, int]]
    """For launched jobs that have no payload of their own: which has their script, and where."""


class Core:
    def __init__(self, state: State, load: Loader, now_us: int) -> None:
        self.state = state
        self.now_us = max(now_us, state.time_us)
        self.due: set[Trigger] = set()
        self.passes = 0
        self.problems: dict[str, str] = {}
        """What the shell has to tell `rota status`, by subject."""
        self.scheduler = Scheduler(state, load, self.now_us)
        self.agents = Dispatcher(
            state, self.scheduler, self._record_and_settle, lambda: self.now_us
        )
        self.sanity = Sanity(state, self.scheduler)
        self._alarms = upkeep.Alarms(state)
        self._dependencies = Dependencies(state, self._alarms.set)
        self._progress = Progress(state)
        self.arrivals = Arrivals(self.record, self._keep_payload)
        self._events: list[ev.Event] = []
        self._payloads: dict[int, bytes | None] = {}
        self._long_pass: Pass | None = None
        self._long_pass_turn = False
        self._cut_short: Trigger | None = None
        self._scheduler_wakes_us = 0
        for job in state.jobs.values():
            self._set_alarms(job)
            for at_us in (job.retry_at_us or {}).values():
                self._alarms.set(at_us, job.id)

    def lead(self, cluster: str, host: str, address: str, owner: str = "root") -> None:
        event = ev.EpochStarted(cluster, host, address, owner, epoch=self.state.cluster.epoch + 1)
        self._record_and_settle(event, CONTROLLER)
        for each in list(self.state.workflows.values()):
            if each.state is WorkflowState.ARRIVING:
                self.record(ev.WorkflowAbandoned(each.id, each.size), CONTROLLER)

    def advance_clock(self, now_us: int) -> None:
        """Call it before each round of inputs."""
        now_us = self.now_us = max(now_us, self.now_us)
        self._settle()  # A core that was just built has yet to time its delayed dependencies.
        if now_us >= self.next_timer_us:
            self.due.add(Trigger.TIMER)
        for job in self._alarms.ringing(now_us):
            self._dependencies.watch(job)
            if tasks := upkeep.due_retries(job, now_us):
                self.record(ev.JobReleased(job.id, tasks), CONTROLLER)
            self.scheduler.review(job, now_us)
            if self._misses_deadline(job):
                stop = ev.JobStopped(job.id, job.pending, JobState.DEADLINE, "DeadLine")
                self.record(stop, CONTROLLER)
            self._settle()
        self.agents.follow_up()

    @property
    def next_timer_us(self) -> int:
        return min(
            self._alarms.next_us,
            self._scheduler_wakes_us,
            self.agents.nodes.next_timeout_us,
            self.sanity.retry_us,
        )

    def handle(self, user: str, request: rq.Request) -> rq.Reply:
        context = Context(self.state, self.scheduler, user, self.now_us, [])
        try:
            reply = self._repeated_reply(user, request) or self.carry_out(context, request)
            if isinstance(request, rq.StartStep):
                reply.details = steps.describe(context, request)
        except Refusal as refusal:
            is_busy = isinstance(refusal, Busy)
            return rq.Reply(self.state.seq, error=str(refusal), field=refusal.field, busy=is_busy)
        reply.seq = self.state.seq
        return reply

    def _repeated_reply(self, user: str, request: rq.Request) -> rq.Reply | None:
        key = request_key(user, request.request_id)
        answered = self.state.requests.get(key, self.state.older_requests.get(key))
        is_job, is_workflow = isinstance(request, rq.Submit), isinstance(request, rq.SubmitWorkflow)
        if answered is None:
            return self.arrivals.reply_to(key) if is_workflow else None
        if (bool(answered), self.state.was_a_job(answered)) != (is_job or is_workflow, is_job):
            raise Refusal("this request id was used for another kind of request", "request_id")
        return rq.Reply(0, workflow_id=answered) if is_workflow else rq.Reply(0, answered or None)

    def carry_out(self, context: Context, request: rq.Request) -> rq.Reply:
        """Raises Refusal. The caller has made sure that it is no repeat."""
        if isinstance(request, rq.SubmitWorkflow):
            return self.arrivals.begin(context, request)
        events = decide(context, request)
        reply = rq.Reply(0, warnings=tuple(context.warnings))
        if isinstance(request, rq.Schedule):
            self.due.add(Trigger.ON_DEMAND)
        elif isinstance(request, rq.Inspect):
            reply.details = self.scheduler.plugins.health()
            reply.details["warnings"] = [*self.sanity.reports, *self.problems.values()]
        elif isinstance(request, rq.Submit) and request.test_only:
            reply.details = msgspec.to_builtins(self._imagine(events.pop()))
        elif isinstance(request, rq.Submit):
            reply.job_id = self.state.next_job_id
            self._payloads[reply.job_id] = msgspec.msgpack.encode(request.payload)
        elif isinstance(request, rq.SetCron):
            self._keep_payload(msgspec.msgpack.encode(request.work))
        elif isinstance(request, rq.AddRemote):
            self._keep_payload(request.token.encode())
        for event in events:
            event.request_id = request.request_id
            self.record(event, context.by)
        self._settle()
        self.agents.follow_up()
        return reply

    def _keep_payload(self, payload: bytes) -> None:
        """Under the next job id, which the next event uses up."""
        self._payloads[self.state.next_job_id] = payload

    def awaited_from(self, cluster: str) -> list[str]:
        return self._dependencies.awaited_from(cluster)

    def hear_from(self, cluster: str, verdicts: dict[str, bool]) -> None:
        self._dependencies.hear((False, cluster), verdicts)
        self._settle()

    def enrol(self, token: Token, join_token_id: str) -> None:
        """Raises Refusal."""
        for event in tokens.enrol(self.state, token):
            self.record(event, f"token:{join_token_id}")

    def note_almanac(self, almanac: Almanac) -> None:
        if almanac != self.state.cluster.almanac:
            self.record(ev.AlmanacRead(almanac), CONTROLLER)

    def schedule(self, should_pause: Callable[[], bool] = bool) -> None:
        """Run a pass if one is due. One that has to pause goes on in later calls.

        Meanwhile new triggers get a fresh pass every other call, so the head of the queue never
        waits for a deep search. If that pauses too it is dropped, and run again after the long one.
        """
        self._work_a_slice()
        if Trigger.INTERVAL in self.due or self._has_too_many_ended():
            self._keep_up()
        is_checked = self.due & _CHECKED_TRIGGERS and self.scheduler.indexes.capacity.up
        if is_checked or self.now_us >= self.sanity.retry_us:
            self.sanity.check(self.now_us)
        self._long_pass_turn = not self._long_pass_turn
        if self.sanity.failure:
            self.due.clear()
            self._long_pass = self._cut_short = None
        elif self._long_pass and (self._long_pass_turn or not self.due):
            if self._advance(self._long_pass, should_pause):
                self._long_pass = None
                self.due.update(filter(None, [self._cut_short]))
                self._cut_short = None
        elif self.due and self.scheduler.indexes.capacity.up:
            trigger = min(self.due, key=_PRECEDENCE.__getitem__)
            self.due.clear()
            self.passes += 1
            fresh = Pass(self.scheduler, trigger, self.now_us)
            if self._advance(fresh, should_pause):
                if self._long_pass:
                    self._long_pass.close()
                self._long_pass = self._cut_short = None
            elif self._long_pass:
                fresh.close()
                self._cut_short = trigger
            else:
                self._long_pass = fresh
        else:  # With no node up, the first run has yet to come.
            self.due &= {Trigger.FIRST_RUN}
        self.agents.follow_up()
        for event in self.scheduler.take_turns(self.now_us):
            self.record(event, SCHEDULER)
            if isinstance(event, ev.JobSuspended) and event.cause == "calendar":
                self.due.add(Trigger.JOB_CHANGED)  # A dedicated job may now have its CPUs.
        self._scheduler_wakes_us = self.scheduler.next_change_us(self.now_us)

    @property
    def has_more_to_schedule(self) -> bool:
        has_work = self._dependencies.has_more or self._progress.has_more or self.arrivals.has_more
        return has_work or bool(self.due - {Trigger.FIRST_RUN}) or self._long_pass is not None

    def take_batch(self) -> Batch:
        orders, errands = self.agents.outbox.take()
        shared = payloads.shared_scripts(self.state, orders.values())
        batch = Batch(self._events, self._payloads, orders, errands, shared)
        self._events, self._payloads = [], {}
        return batch

    def _work_a_slice(self) -> None:
        """Of each kind of work that may be too long for one turn."""
        self._dependencies.begin_turn()
        self._settle()
        self.arrivals.advance()
        for event in self._progress.follow_ups():
            self._record_and_settle(event, CONTROLLER)

    def _advance(self, running: Pass, should_pause: Callable[[], bool]) -> bool:
        if not running.advance(self.now_us, self._record_decision, should_pause):
            return False
        running.close()
        if running.cycle.wants_repeat and running.trigger is not Trigger.REPEAT:
            self.due.add(Trigger.REPEAT)
        return True

    def _record_decision(self, event: ev.Event) -> None:
        if isinstance(event, ev.JobAllocated):
            self.agents.allocate(event, SCHEDULER)
        else:
            self.record(event, SCHEDULER)

    def record(self, event: ev.Event, by: str) -> None:
        state = self.state
        event.seq, event.time_us, event.by = state.seq + 1, self.now_us, by
        event.epoch = event.epoch or state.cluster.epoch
        if isinstance(event, ev.Bookkeeping):
            self._payloads |= dict.fromkeys(payloads.dropped_by(state, event))
        run = fold(state, event)
        self._events.append(event)
        self.scheduler.observe(event, run)
        if trigger := _TRIGGERS.get(type(event)):
            self.due.add(trigger)
        if isinstance(event, ev.JobEvent):
            job = state.jobs.get(event.job_id) or state.ended[event.job_id]
            self.agents.observe(event, job, run)
            self._dependencies.observe(event, job)
            if job.workflow_id and job.ended_us is not None:
                self._progress.note_end(job)
            if isinstance(event, _MAY_MOVE_ALARMS):
                self._set_alarms(job)
            if isinstance(event, ev.JobInterrupted) and event.retry_at_us:
                self._alarms.set(event.retry_at_us, job.id)
            return
        self.agents.observe(event, None, None)
        if isinstance(event, ev.WorkflowEvent):
            self._progress.observe(event)
        elif isinstance(event, ev.FlowEvent):
            self._dependencies.observe_outside(event)
        elif isinstance(event, ev.ConfigApplied):
            self._dependencies.review_failed()

    def _settle(self) -> None:
        for event in self._dependencies.follow_ups(self.now_us):
            self.record(event, CONTROLLER)

    def _record_and_settle(self, event: ev.Event, by: str) -> None:
        self.record(event, by)
        self._settle()

    def _set_alarms(self, job: Job) -> None:
        if job.eligible_us > self.now_us:
            self._alarms.set(job.eligible_us, job.id)
        if job.spec.deadline_us is not None and job.pending:
            self._alarms.set(Ask.of(job.user, job.spec).latest_start_us + 1, job.id)

    def _misses_deadline(self, job: Job) -> bool:
        return bool(job.pending) and self.now_us > Ask.of(job.user, job.spec).latest_start_us

    def _has_too_many_ended(self) -> bool:
        return len(self.state.ended) >= upkeep.MAX_ENDED_JOBS + upkeep.RETIRED_AT_ONCE

    def _keep_up(self) -> None:
        for find in (
            upkeep.retirements,
            upkeep.retired_workflows,
            upkeep.expired_reservations,
            upkeep.expired_tokens,
        ):
            for event in find(self.state, self.now_us):
                self.record(event, CONTROLLER)

    def _imagine(self, submission: ev.Event) -> Job:
        """The job as it would be just after this event, which is not recorded."""
        scratch = State()
        submission.time_us = self.now_us
        fold(scratch, submission)
        (job,) = scratch.jobs.values()
        for term in list((job.terms or {}).values()):
            for verdict in self._dependencies.verdicts(job, term, None, self.now_us):
                verdict.time_us = self.now_us
                fold(scratch, verdict)
        return job
