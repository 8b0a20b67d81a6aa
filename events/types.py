"""Every event. `schemas/` is derived from these classes, their docstrings included.

A job is an array of tasks, and a plain job is an array of one. Events name a task by its position
in the array, from 0, so that runs of tasks stay compact whatever the array's step.
"""

from msgspec import Struct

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
    SignalTarget,
    StagePlan,
    StageState,
    Step,
    SuspensionCause,
    Token,
    Trigger,
    WorkflowState,
)


class Event(Struct, kw_only=True, tag=True, gc=False):
    seq: int = 0
    """Position in the log: from 1, without gaps."""
    epoch: int = 0
    """Rises with each controller that takes the lead."""
    time_us: int = 0
    """Microseconds since 1970 UTC. Never goes back."""
    by: str = ""
    """Its cause: a user, `rota:scheduler`, `rota:controller`, `node:NAME` or `producer:NAME`."""
    request_id: str = ""
    """The request that caused it, if one did."""


class EpochStarted(Event):
    """A controller took the lead. Every node counts as away until it joins again."""

    cluster: str
    host: str
    address: str
    owner: str = "root"
    """The user that it runs as. Unless that is root, the cluster serves nobody else."""


class ConfigApplied(Event):
    """The whole configuration was replaced."""

    config: Config
    source: str = ""
    """The file that it was read from."""
    restores: int = 0
    """For a rollback, the version that it brings back. Each of these events is one, from 1."""


class AlmanacRead(Event):
    """The holidays file, or the list of dedicated times, was read and had changed."""

    almanac: Almanac


class PrimeTimeReleased(Event):
    """An idle partition stopped observing prime time, shortly before its end."""

    partition: str
    until_us: int


class Bookkeeping(Event):
    """It changes nothing that the scheduler looks at."""


class ProducerAdded(Bookkeeping):
    """An outside system may send requests, or what it may do has changed."""

    producer: Producer
    topic: str
    topic_id: str
    next_offset: int


class ProducerRemoved(Bookkeeping):
    """A producer's topic is no longer read."""

    name: str


class RecordEvent(Bookkeeping):
    producer: str
    topic: str
    offset: int
    """Of the record in the request topic."""


class RequestAccepted(RecordEvent):
    """The outcome of a producer's request: it was carried out, by the events just before this."""

    user: str
    job_id: int = 0
    """Of the job that it submitted; otherwise 0."""
    warnings: tuple[str, ...] = ()


class RequestRefused(RecordEvent):
    """The outcome of a producer's request: nothing changed. It has no id if none could be read."""

    reason: str


class RequestRepeated(RecordEvent):
    """A record had the id of a request that already has its outcome, and was passed over."""

    repeated_id: str
    job_id: int = 0
    """Of the job that the first one submitted; otherwise 0."""


class TokenIssued(Bookkeeping):
    """A token became valid."""

    token: Token


class TokenRevoked(Bookkeeping):
    """A token was withdrawn, or expired."""

    token_id: str


class NodeEvent(Event):
    node: str


class NodesEvent(Event):
    nodes: tuple[str, ...]


class NodeJoined(NodeEvent):
    """A node's agent connected. A new `boot_id` completes a reboot."""

    hardware: Hardware
    agent_id: str
    """Tells apart two installations that claim one name."""
    spool_id: str
    """Changes whenever the node may have forgotten what it started."""
    boot_id: str = ""
    containment: Containment = "sampled"
    problem: str = ""
    """As in NodeHealthChanged."""


class NodeLeft(NodeEvent):
    """A node's agent disconnected. Its jobs run on, and it takes no new ones."""


class NodeLost(NodeEvent):
    """A node stayed away too long. It is down until it joins again, and its jobs are given up."""


class NodeHealthChanged(NodeEvent):
    """A node's own checks gave another result. It takes no jobs while there is a problem."""

    problem: str


class RebootStarted(NodeEvent):
    """A node that was due for a reboot fell idle, and was told to."""


class RebootRequested(NodesEvent):
    """Nodes take no jobs until they have rebooted."""

    reason: str
    features: tuple[str, ...] = ()
    """The changeable features that they will then have."""


class NodesDrained(NodesEvent):
    """Nodes were closed to new jobs, until they are resumed."""

    reason: str
    down: bool = False
    """Their running jobs are given up too."""


class NodesResumed(NodesEvent):
    """Drained nodes take jobs again, and are no longer due for a reboot."""


class NodesRemoved(NodesEvent):
    """Nodes that had no jobs were forgotten."""


class ReservationCreated(Event):
    """Nodes were set aside."""

    reservation: Reservation


class ReservationDeleted(Event):
    """A reservation was removed, or its only window passed."""

    name: str


class JobsRetired(Bookkeeping):
    """Ended jobs left the controller's memory, and their payloads were deleted."""

    job_ids: tuple[int, ...]


class FlowEvent(Bookkeeping):
    """About what leads to jobs: workflows, schedules and outside facts."""


class WorkflowEvent(FlowEvent):
    workflow_id: int


class WorkflowOpened(WorkflowEvent):
    """A workflow passed every check, and its graph follows. It counts only once it is accepted."""

    user: str
    name: str
    size: int


class WorkflowPlanned(WorkflowEvent):
    """The next part of a workflow's graph."""

    recipes: tuple[Recipe, ...]
    stages: tuple[StagePlan, ...]
    payload_id: int
    """Of these stages' scripts. It uses up a job id."""


class WorkflowAccepted(WorkflowEvent):
    """All of a workflow is in the log, and its jobs may be submitted."""


class WorkflowAbandoned(WorkflowEvent):
    """The controller changed before a workflow was accepted. Nothing of it remains."""

    size: int


class StageEnded(WorkflowEvent):
    """A stage's job ended, or it will have none. WAITING means that more of its tasks follow."""

    stage: int
    state: StageState
    left: Ranges
    """The indices of its tasks that have yet to complete."""


class WorkflowCancelled(WorkflowEvent):
    """A workflow was told to stop. It submits no more, and its jobs are cancelled."""


class WorkflowResumed(WorkflowEvent):
    """The stages of an ended workflow that had not completed wait again."""


class WorkflowEnded(WorkflowEvent):
    """Every stage of a workflow has ended."""

    state: WorkflowState


class WorkflowRetired(WorkflowEvent):
    """An ended workflow left the controller's memory, and its scripts were deleted."""


class CronSet(FlowEvent):
    """A schedule was added or replaced. Its payload uses up a job id."""

    cron: Cron


class CronEvent(FlowEvent):
    user: str
    name: str


class CronPaused(CronEvent):
    """A schedule was paused, or goes on. The ticks of a pause are not made up for."""

    paused: bool


class CronRemoved(CronEvent):
    """A schedule was removed, and its payload deleted."""


class CronTicked(CronEvent):
    """A tick was dealt with, by the events just before this. So is every tick up to now."""

    tick_us: int
    run_id: int = 0
    """Of the job or workflow that it submitted; otherwise 0."""
    problem: str = ""
    """Why it submitted nothing."""


class SignalSent(FlowEvent):
    """A user, or a producer for them, stated a named fact."""

    user: str
    name: str
    ready: bool
    """False fails the terms that wait for it."""


class SignalCleared(FlowEvent):
    """A signal was forgotten, so that later jobs wait for it again."""

    user: str
    name: str


class RemoteAdded(FlowEvent):
    """Another cluster was added, or its address or token changed. The token uses up a job id."""

    remote: Remote


class RemoteRemoved(FlowEvent):
    """Another cluster is no longer followed, and the terms that wait for its jobs fail."""

    name: str


class JobEvent(Event):
    job_id: int


class JobSubmitted(JobEvent):
    """A job entered the queue. An array of n tasks takes n consecutive ids."""

    user: str
    spec: JobSpec
    conditions: tuple[Condition, ...] = ()
    """The terms of `spec.dependency`."""
    workflow_id: int = 0
    """Of the workflow that it is part of; otherwise 0."""
    stage: int = 0


class JobUpdated(JobEvent):
    """The description of a job with pending tasks was replaced."""

    spec: JobSpec
    conditions: tuple[Condition, ...] | None = None
    """Null if the dependency stays as it was."""


class TasksEvent(JobEvent):
    tasks: Ranges
    """Positions in the array, as half-open ranges: [0, 3, 7, 8] is 0, 1, 2 and 7."""


class JobHeld(TasksEvent):
    """Pending tasks were put on hold. If not by their owner, the owner cannot release them."""


class JobReleased(TasksEvent):
    """Held tasks were let go."""


class JobStopped(TasksEvent):
    """Pending tasks ended in `state`. Running ones were told to, and each ends by its own event."""

    state: JobState
    reason: str = ""


class JobRequeued(TasksEvent):
    """Ended tasks went back to the queue. Running ones were told to stop, and will follow."""

    expedite: bool = False


class JobSignalled(TasksEvent):
    """Running tasks were sent a signal."""

    signal: int
    target: SignalTarget
    step: int | None = None


class DependencySettled(TasksEvent):
    """One term of a dependency was met, or failed, for good."""

    condition: str
    met: bool


class AttemptEvent(JobEvent):
    task: int
    """Position in the array, from 0."""
    index: int | None
    """The array index at that position; null for a plain job."""
    attempt: int
    """From 1. A requeued task runs again under the next number."""


class JobAllocated(AttemptEvent):
    """The scheduler gave a task its resources. The script runs on the first share's node."""

    trigger: Trigger
    shares: tuple[Share, ...]
    partition: str
    qos: str
    reservation: str = ""
    licenses: dict[str, int] = {}
    time_limit_s: int | None = None
    features: tuple[str, ...] = ()
    """Changeable features that each of its nodes must have active."""
    configuring: bool = False
    """It is not launched until JobConfigured."""
    charge: int = 0
    """Added to its owner's usage, where jobs are ordered by that."""


class JobConfigured(AttemptEvent):
    """The controller's prolog and any reboots are done. The time limit counts from here."""


class JobStarted(AttemptEvent):
    """The script's process was created."""

    started_us: int
    stdout: str
    stderr: str


class JobPreempted(AttemptEvent):
    """An attempt was told to stop, to make room for another job."""

    for_job: int
    requeue: bool
    grace_s: int
    """From TERM to KILL."""


class JobSuspended(AttemptEvent):
    """An attempt's processes were stopped, or stay so for another cause. It keeps all but CPUs."""

    cause: SuspensionCause
    for_task: int = 0
    """If it was preempted: the other job's id, plus that task's position."""


class JobResumed(AttemptEvent):
    """A suspended attempt's processes were continued."""


class StepStarted(AttemptEvent):
    """Part of an allocation was given to a step."""

    step: Step


class StepEnded(AttemptEvent):
    """A step's tasks are gone. Steps that are open when their attempt ends, end with it."""

    number: int
    exit_code: int
    """The highest of its tasks, with 128 plus the signal for one that was killed."""


class JobExited(AttemptEvent):
    """An attempt's outcome is known, but its other nodes or its epilogs have yet to finish."""

    outcome: Outcome
    closes_nodes: bool = False
    """Each of its nodes takes no job until it is released."""


class ShareReleased(AttemptEvent):
    """One node is done with an attempt, ahead of the attempt's end, and is free again."""

    node: str
    cpu_us: int = 0
    peak_memory_mib: int = 0


class AttemptEnded(AttemptEvent):
    state: JobState
    ended_us: int
    exit_code: int = 0
    signal: int = 0
    error: str = ""
    """Why the script could not be started, or how the attempt was lost."""
    cpu_us: int = 0
    """User and system time, over all nodes."""
    peak_memory_mib: int = 0
    """On the node where it was highest. 0 if it was too small and brief to be seen."""


class JobCompleted(AttemptEnded):
    """A task that had been allocated came to its end, well or badly, and freed its resources."""


class JobInterrupted(AttemptEnded):
    """An attempt ended and freed its resources, and its task is pending again."""

    held: bool = False
    retry_at_us: int = 0
    """If it failed and has retries left: it is held until then."""


EVENT_TYPES: tuple[type[Event], ...] = (
    EpochStarted,
    ConfigApplied,
    AlmanacRead,
    PrimeTimeReleased,
    TokenIssued,
    TokenRevoked,
    ProducerAdded,
    ProducerRemoved,
    RequestAccepted,
    RequestRefused,
    RequestRepeated,
    NodeJoined,
    NodeLeft,
    NodeLost,
    NodeHealthChanged,
    RebootRequested,
    RebootStarted,
    NodesDrained,
    NodesResumed,
    NodesRemoved,
    ReservationCreated,
    ReservationDeleted,
    JobSubmitted,
    JobUpdated,
    JobHeld,
    JobReleased,
    JobStopped,
    JobRequeued,
    JobSignalled,
    DependencySettled,
    JobAllocated,
    JobConfigured,
    JobStarted,
    JobPreempted,
    JobSuspended,
    JobResumed,
    StepStarted,
    StepEnded,
    JobExited,
    ShareReleased,
    JobCompleted,
    JobInterrupted,
    JobsRetired,
    WorkflowOpened,
    WorkflowPlanned,
    WorkflowAccepted,
    WorkflowAbandoned,
    StageEnded,
    WorkflowCancelled,
    WorkflowResumed,
    WorkflowEnded,
    WorkflowRetired,
    CronSet,
    CronPaused,
    CronRemoved,
    CronTicked,
    SignalSent,
    SignalCleared,
    RemoteAdded,
    RemoteRemoved,
)
