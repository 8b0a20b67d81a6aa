"""Dry runs, pending reasons and expected start times. The state that it is given is used up."""

from collections import deque
from collections.abc import Iterator

from rota.engine.outlook.site_rules import waiting_word
from rota.engine.scheduler import wording
from rota.engine.scheduler.capacity import UNLIMITED_US
from rota.engine.scheduler.cycle import Cycle, Slot
from rota.engine.scheduler.denials import Obstacle
from rota.engine.scheduler.passes import Pass
from rota.engine.scheduler.plugins import Loader
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.scheduler import Scheduler
from rota.events.model import Trigger
from rota.events.types import Event, JobAllocated, JobPreempted, JobSuspended
from rota.projections import ranges
from rota.projections.fold import fold
from rota.projections.state import Job, State

_IN_LINE = ("Resources", "Priority")
PLANNED_REASONS = (
    *_IN_LINE,
    "Reservation",
    "ReqNodeNotAvail",
    "Limit",
    "PrimeTime",
    "DedicatedTime",
)
"""A job that waits for one of these may have an expected start."""


class Outlook:
    def __init__(self, state: State, load: Loader, now_us: int) -> None:
        self.state, self.now_us = state, now_us
        self.scheduler = Scheduler(state, load, now_us)
        self.preempted: list[JobPreempted | JobSuspended] = []

    def dry_run(self) -> list[JobAllocated]:
        """What a pass would start now. Those that it would preempt are left in `preempted`."""
        allocations = []

        def record(event: Event) -> None:
            event.time_us = self.now_us
            self.scheduler.observe(event, fold(self.state, event))
            if isinstance(event, JobAllocated):
                allocations.append(event)
            elif isinstance(event, JobPreempted | JobSuspended):
                self.preempted.append(event)

        trial = Pass(self.scheduler, Trigger.ON_DEMAND, self.now_us)
        trial.advance(self.now_us, record, bool)
        trial.close()
        return allocations

    def reasons(self) -> dict[int, str]:
        """One word for each job in the queue, without planning. All its ready tasks share it."""
        cycle = self.scheduler.begin(self.now_us)
        reasons = {
            job_id: group.options.obstacles[0].reason
            for job_id, group in self.scheduler.indexes.queue.group_of.items()
            if not group.options.candidates
        }
        claimed = 0
        for entry in self.scheduler.line(cycle):
            job, candidate = entry.job, entry.candidate
            if candidate.preferred or not cycle.waiting_tasks(entry):
                continue
            if barriers := barriers_to(cycle, entry):
                reason = behind_it = barriers[0].reason
            elif not cycle.lacks_only_room(entry):
                reason = behind_it = waiting_word(cycle, candidate)
            else:
                reason, behind_it = _IN_LINE[bool(candidate.nodes & claimed)], "Priority"
                claimed |= candidate.nodes
            found = {job.id: reason}
            if not self.scheduler.plugins.stack:  # Only plugins can tell a class's jobs apart.
                cycle.rule_out(entry)
                found = dict.fromkeys(entry.group.job_ids, behind_it) | found
            for job_id, reason in found.items():
                if reasons.setdefault(job_id, reason) not in _IN_LINE and reason in _IN_LINE:
                    reasons[job_id] = reason
        return reasons

    def plan(self, cycle: Cycle) -> Iterator[tuple[Entry, int]]:
        """Gives every entry its slots. Just before, yields it and when its turn comes."""
        keeps_order = not getattr(self.scheduler.plugins.policy, "backfills", True)
        last_starts_us: dict[int, int] = {}
        for entry in self.scheduler.line(cycle):
            nodes = entry.candidate.nodes
            turn_us = max((at for each, at in last_starts_us.items() if each & nodes), default=0)
            yield entry, turn_us
            while cycle.preemption.is_on and (start := cycle.fit(entry)) and start.victims:
                cycle.claim(start)
            while slot := cycle.next_slot(entry, turn_us):
                cycle.book(slot)
                if keeps_order and cycle.lacks_only_room(entry):
                    turn_us = last_starts_us[nodes] = slot.start_us

    def expected_starts(self) -> dict[int, int]:
        cycle = self.scheduler.begin(self.now_us)
        deque(self.plan(cycle), maxlen=0)
        latest_first = sorted(cycle.slots, key=lambda slot: -slot.start_us)
        foreseen = filter(self.is_foreseeable, latest_first)
        return {slot.entry.job.id: slot.start_us for slot in foreseen} | cycle.handovers_us

    def is_foreseeable(self, slot: Slot) -> bool:
        """False if it waits for a job that has no time limit."""
        return slot.start_us < self.now_us + UNLIMITED_US // 2


def barriers_to(cycle: Cycle, entry: Entry) -> list[Obstacle]:
    """What stops an entry whatever room there is."""
    job, gates = entry.job, cycle.gates
    barriers = gates.barring_class(entry.candidate) + gates.barring_job(entry, cycle)
    if not cycle.waiting_tasks(entry):
        running = wording.count(ranges.size(job.running), "task")
        text = f"the array's throttle is {job.spec.throttle}, and it has {running} running"
        barriers.insert(0, Obstacle("JobArrayTaskLimit", text))
    return barriers


def waiting_reason(job: Job, task: int, now_us: int) -> str | None:
    """For a pending task that is held back by something of its job's own."""
    if ranges.contains(job.doomed, task):
        return "DependencyNeverSatisfied"
    if ranges.contains(job.held, task):
        return "JobHeldAdmin" if ranges.contains(job.locked, task) else "JobHeldUser"
    if ranges.contains(job.blocked, task):
        return "Dependency"
    if job.eligible_us > now_us:
        return "BeginTime"
    is_throttled = job.spec.throttle and ranges.size(job.running) >= job.spec.throttle
    return "JobArrayTaskLimit" if is_throttled else None
