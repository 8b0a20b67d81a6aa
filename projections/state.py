"""The state that the log adds up to. Only the fold changes it."""

from bisect import bisect_right

from msgspec import Struct, field

from rota.events.config import Almanac, Config
from rota.events.model import (
    Condition,
    Containment,
    Cron,
    Hardware,
    JobSpec,
    JobState,
    Outcome,
    Producer,
    Ranges,
    Recipe,
    Remote,
    Reservation,
    Share,
    StagePlan,
    StageState,
    Step,
    SuspensionCause,
    Token,
    WorkflowState,
)
from rota.projections import ranges
from rota.projections.arrays import Indices, parse_indices


class Record(Struct, omit_defaults=True, gc=False):
    pass


class Term(Record):
    """A condition, and the tasks for which it is still open or has failed."""

    condition: Condition
    open: Ranges
    failed: Ranges = ()


class Drop(Record):
    """Tasks that ended while they were pending."""

    tasks: Ranges
    state: JobState
    time_us: int
    reason: str


class Job(Record):
    """A submission. Each task is pending, running, dropped, or has ended after a run."""

    id: int
    user: str
    spec: JobSpec
    size: int
    submitted_us: int
    eligible_us: int
    """When it last became free to start."""
    pending: Ranges = ()
    running: Ranges = ()
    drops: tuple[Drop, ...] = ()
    held: Ranges = ()
    locked: Ranges = ()
    """Held tasks that their owner may not release."""
    blocked: Ranges = ()
    """Tasks whose dependency has not cleared."""
    doomed: Ranges = ()
    """Blocked tasks whose dependency never will."""
    terms: dict[str, Term] | None = None
    restarts: dict[int, int] | None = None
    expedited: bool = False
    routed_to: str = ""
    """Where a plain job last ran, if that is not a partition that it named."""
    last_started_us: int = 0
    ended_us: int | None = None
    events: int = 0
    """How many events have been about this job."""
    retried: dict[int, int] | None = None
    """By task: how many of its retries it has used."""
    retry_at_us: dict[int, int] | None = None
    """The tasks that are held only until their next retry."""
    workflow_id: int = 0
    stage: int = 0

    @property
    def indices(self) -> Indices:
        return parse_indices(self.spec.array)

    @property
    def ready(self) -> Ranges:
        return ranges.subtract(ranges.subtract(self.pending, self.held), self.blocked)

    @property
    def unfinished(self) -> Ranges:
        return ranges.union(self.pending, self.running)

    @property
    def dropped(self) -> Ranges:
        bounds: list[int] = []
        for drop in self.drops:
            for start, stop in ranges.runs(drop.tasks):
                ranges.assign(bounds, start, stop, True)
        return tuple(bounds)

    @property
    def needs_any_term(self) -> bool:
        return "?" in self.spec.dependency

    def restarts_of(self, task: int) -> int:
        return self.restarts.get(task, 0) if self.restarts else 0

    def count_restart(self, task: int) -> None:
        self.restarts = self.restarts or {}
        self.restarts[task] = self.restarts.get(task, 0) + 1

    def retries_of(self, task: int) -> int:
        return self.retried.get(task, 0) if self.retried else 0

    def hold(self, tasks: Ranges, locked: bool) -> None:
        self.retry_at_us = without(self.retry_at_us, tasks)
        self.held = ranges.union(self.held, tasks)
        if locked:
            self.locked = ranges.union(self.locked, tasks)

    def release(self, tasks: Ranges) -> None:
        self.retry_at_us = without(self.retry_at_us, tasks)
        self.held = ranges.subtract(self.held, tasks)
        self.locked = ranges.subtract(self.locked, tasks)

    def index_of(self, task: int) -> int | None:
        return self.indices.index_at(task) if self.spec.array else None

    def label(self, tasks: Ranges) -> str:
        """How users write these tasks: `7`, `7_3` or `7_[0-3,8]`."""
        if not self.spec.array:
            return str(self.id)
        indices = self.indices.format(tasks)
        return f"{self.id}_{indices}" if indices.isdigit() else f"{self.id}_[{indices}]"


class Suspension(Record):
    cause: SuspensionCause
    since_us: int
    for_task: int = 0


class Preemption(Record):
    for_job: int
    kill_us: int


class Run(Record):
    """One attempt at one task, from its allocation on."""

    job_id: int
    task: int
    index: int | None
    attempt: int
    shares: tuple[Share, ...]
    partition: str
    qos: str
    allocated_us: int
    reservation: str = ""
    licenses: dict[str, int] | None = None
    time_limit_s: int | None = None
    state: JobState = JobState.RUNNING
    configuring: bool = False
    """No node has heard of it yet."""
    started_us: int | None = None
    stdout: str = ""
    stderr: str = ""
    stop_as: JobState | None = None
    """How it will end, once it has been told to stop."""
    stopped_us: int = 0
    preemption: Preemption | None = None
    suspension: Suspension | None = None
    suspended_us: int = 0
    """The length of its suspensions that are over."""
    suspended_before_start_us: int = 0
    steps: dict[str, Step] | None = None
    """Those that are open, by the id of the request for each."""
    next_step: int = 0
    outcome: Outcome | None = None
    closes_nodes: bool = False
    released: dict[str, None] | None = None
    """The nodes that it has already given back."""
    cpu_us: int = 0
    peak_memory_mib: int = 0
    ended_us: int | None = None
    exit_code: int = 0
    signal: int = 0
    error: str = ""

    @property
    def task_id(self) -> int:
        return self.job_id + self.task

    @property
    def label(self) -> str:
        return str(self.job_id) if self.index is None else f"{self.job_id}_{self.index}"

    @property
    def held_shares(self) -> tuple[Share, ...]:
        if not (released := self.released):
            return self.shares
        return tuple(share for share in self.shares if share.node not in released)

    def active_us(self, at_us: int) -> int:
        """How much of its time limit it has used."""
        until_us = min(at_us, self.suspension.since_us) if self.suspension else at_us
        return max(0, until_us - self.allocated_us - self.suspended_us)

    def paused_us(self, at_us: int) -> int:
        """Since its script started."""
        if self.started_us is None:
            return 0
        current_us = at_us - self.suspension.since_us if self.suspension else 0
        return max(0, self.suspended_us + current_us - self.suspended_before_start_us)

    def end_suspension(self, at_us: int) -> None:
        if self.suspension:
            self.suspended_us += max(0, at_us - self.suspension.since_us)
            self.suspension = None

    def stop(self, stop_as: JobState, at_us: int) -> None:
        self.end_suspension(at_us)
        self.state, self.stop_as = JobState.COMPLETING, stop_as
        self.stopped_us = self.stopped_us or at_us

    def share_on(self, node: str) -> Share:
        return next(share for share in self.shares if share.node == node)

    def total(self, resource: str) -> int:
        return sum(share.resources.get(resource, 0) for share in self.shares)


class Reboot(Record):
    reason: str
    features: tuple[str, ...]
    started_us: int | None = None


class Node(Record):
    name: str
    hardware: Hardware
    agent_id: str
    spool_id: str
    away_since_us: int | None = None
    used: dict[str, int] = {}
    """No zeros."""
    drained_for: str | None = None
    down: bool = False
    lost: bool = False
    problem: str = ""
    boot_id: str = ""
    containment: Containment = "sampled"
    reboot: Reboot | None = None
    booted_features: tuple[str, ...] = ()
    """The changeable features that it has been rebooted into, latest last."""
    epilogs: int = 0

    @property
    def closed_for(self) -> str | None:
        return self.drained_for or self.problem or (self.reboot.reason if self.reboot else None)

    @property
    def takes_jobs(self) -> bool:
        return self.away_since_us is None and self.closed_for is None

    @property
    def chosen_features(self) -> tuple[str, ...]:
        """A reboot counts from its request, so that a second job does not ask for another."""
        coming = self.reboot.features if self.reboot else ()
        return (*(name for name in self.booted_features if name not in coming), *coming)


class Usage(Record):
    """What one user has consumed under one account."""

    account: str
    user: str
    days: dict[int, tuple[int, int]] = {}
    """CPU seconds and GPU seconds, by the day on which a run ended."""
    recent: tuple[tuple[int, int], ...] = ()
    """Run time and time limit (0 for none) of the latest runs, in seconds, oldest first."""
    longest_wait_s: int = 0
    """From eligible to allocated. An array's later tasks wait for one another, and do not count."""
    charges: dict[int, int] = {}
    """The sum of its allocations' `charge`, by day."""


class Intake(Record):
    """How far a producer's topic has been read."""

    producer: Producer
    topic: str = ""
    topic_id: str = ""
    next_offset: int = 0
    accepted: int = 0
    refused: int = 0
    requests: dict[str, int] = {}
    older_requests: dict[str, int] = {}


class Workflow(Record):
    id: int
    user: str
    name: str
    size: int
    submitted_us: int
    state: WorkflowState = WorkflowState.ARRIVING
    counts: dict[StageState, int] = {}
    """Of its stages. No zeros."""
    ended_us: int | None = None


class Stage(Record):
    plan: StagePlan
    tasks: int
    left: Ranges
    """The indices of its tasks that have yet to complete."""
    payload_id: int
    slot: int
    """Its script's position in that payload."""
    state: StageState = StageState.WAITING
    job_id: int = 0
    """The latest."""


class Graph(Record):
    """The large part of a workflow."""

    recipes: list[Recipe] = []
    stages: list[Stage] = []
    payload_ids: list[int] = []


class Recurrence(Record):
    cron: Cron
    seen_us: int
    """Every tick up to here has been dealt with."""
    paused: bool = False
    last_tick_us: int | None = None
    last_run_id: int = 0
    problem: str = ""


class Cluster(Record):
    """What changes seldom."""

    name: str = ""
    epoch: int = 0
    owner: str = "root"
    leader_host: str = ""
    leader_address: str = ""
    config: Config = field(default_factory=Config)
    config_source: str = ""
    configured: bool = False
    config_version: int = 0
    reservations: dict[str, Reservation] = {}
    almanac: Almanac = field(default_factory=Almanac)
    released_until_us: dict[str, int] = {}
    """By partition: the end of the last prime time that it stopped observing."""


class State(Struct):
    seq: int = 0
    time_us: int = 0
    next_job_id: int = 1
    not_jobs: list[int] = []
    """Ranges of the ids that went to workflows and payloads, so that no number means two things."""
    cluster: Cluster = field(default_factory=Cluster)
    tokens: dict[str, Token] = {}
    """By id."""
    producers: dict[str, Intake] = {}
    workflows: dict[int, Workflow] = {}
    graphs: dict[int, Graph] = {}
    crons: dict[str, dict[str, Recurrence]] = {}
    """By user and name."""
    signals: dict[str, dict[str, bool]] = {}
    """By user and name, oldest first."""
    remotes: dict[str, Remote] = {}
    nodes: dict[str, Node] = {}
    jobs: dict[int, Job] = {}
    """Jobs with a pending or running task."""
    ended: dict[int, Job] = {}
    """Ended jobs that are not yet retired, oldest first."""
    runs: dict[int, Run] = {}
    """By task id, which is the job's id plus the task's position."""
    licenses_used: dict[str, int] = {}
    usage: dict[str, Usage] = {}

    # All that remains of retired jobs: enough to settle a dependency on one.
    arrays: list[tuple[int, str]] = []
    """The id and indices of each array, ascending."""
    failures: list[int] = []
    """Ranges of the task ids that ended other than COMPLETED."""
    retired_until_us: int = 0

    # Two generations, so that old request ids are forgotten in one step.
    requests: dict[str, int] = {}
    older_requests: dict[str, int] = {}

    def was_a_job(self, task_id: int) -> bool:
        return 0 < task_id < self.next_job_id and not ranges.contains(self.not_jobs, task_id)

    def job(self, job_id: int) -> Job | None:
        return self.jobs.get(job_id) or self.ended.get(job_id)

    def runs_of(self, job: Job, tasks: Ranges) -> list[Run]:
        """Of these tasks, the ones that are running."""
        running = ranges.members(ranges.intersect(job.running, tasks))
        return [self.runs[job.id + task] for task in running]

    def mark_failed(self, job: Job, tasks: Ranges, failed: bool) -> None:
        for start, stop in ranges.runs(tasks):
            ranges.assign(self.failures, job.id + start, job.id + stop, failed)

    def locate(self, task_id: int) -> tuple[int, str]:
        """The id and array indices of the job whose block holds this id, retired or not."""
        at = bisect_right(self.arrays, task_id, key=lambda array: array[0]) - 1
        if at >= 0 and task_id < self.arrays[at][0] + parse_indices(self.arrays[at][1]).size:
            return self.arrays[at]
        return task_id, ""


def without(by_task: dict[int, int] | None, tasks: Ranges) -> dict[int, int] | None:
    """It may change the dictionary."""
    if by_task and ranges.size(tasks) > len(by_task):
        by_task = {task: n for task, n in by_task.items() if not ranges.contains(tasks, task)}
    elif by_task:
        for task in ranges.members(tasks):
            by_task.pop(task, None)
    return by_task or None


def owner_key(account: str, user: str) -> str:
    return f"{account}/{user}"


def request_key(user: str, request_id: str) -> str:
    return f"{user}/{request_id}"
