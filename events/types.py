"""Every event. `schemas/` is derived from these classes, their docstrings included.

A job is an array of tasks, and a plain job is an array of one. Events name a task by its position
in the array, from 0, so that runs of tasks stay compact whatever the array's step.
"""

from msgspec import Struct

from rota.events.config import Config
from rota.events.model import (
    Condition,
    Hardware,
    JobSpec,
    JobState,
    Ranges,
    Reservation,
    Share,
    Trigger,
)


class Event(Struct, kw_only=True, tag=True, gc=False):
    seq: int = 0
    """Position in the log: from 1, without gaps."""
    epoch: int = 0
    """Rises with each controller that takes the lead."""
    time_us: int = 0
    """Microseconds since 1970 UTC. Never goes back."""
    by: str = ""
    """Who caused it: a user's name, `rota:scheduler`, `rota:controller` or `node:NAME`."""
    request_id: str = ""
    """The request that caused it, if one did."""


class EpochStarted(Event):
    """A controller took the lead. Every node counts as away until it joins again."""

    cluster: str
    host: str
    address: str


class ConfigApplied(Event):
    """The whole configuration was replaced."""

    config: Config
    source: str = ""
    """The file that it was read from."""


class NodeJoined(Event):
    """A node's agent connected, and the node takes jobs."""

    node: str
    hardware: Hardware
    agent_id: str
    """Tells apart two installations that claim one name."""
    spool_id: str
    """Changes whenever the node may have forgotten what it started."""


class NodeLeft(Event):
    """A node's agent disconnected. Its jobs run on, and it takes no new ones."""

    node: str


class NodesDrained(Event):
    """Nodes were closed to new jobs, until they are resumed."""

    nodes: tuple[str, ...]
    reason: str


class NodesResumed(Event):
    """Drained nodes take jobs again."""

    nodes: tuple[str, ...]


class NodesRemoved(Event):
    """Nodes that were away and had no jobs were forgotten."""

    nodes: tuple[str, ...]


class ReservationCreated(Event):
    """Nodes were set aside."""

    reservation: Reservation


class ReservationDeleted(Event):
    """A reservation was removed, or its only window passed."""

    name: str


class JobsRetired(Event):
    """Ended jobs left the controller's memory, and their payloads were deleted."""

    job_ids: tuple[int, ...]


class JobEvent(Event):
    job_id: int


class JobSubmitted(JobEvent):
    """A job entered the queue. An array of n tasks takes n consecutive ids."""

    user: str
    spec: JobSpec
    conditions: tuple[Condition, ...] = ()
    """The terms of `spec.dependency`."""


class JobUpdated(JobEvent):
    """The description of a job with pending tasks was replaced."""

    spec: JobSpec
    conditions: tuple[Condition, ...] | None = None
    """Null if the dependency stays as it was."""


class TasksEvent(JobEvent):
    tasks: Ranges
    """Positions in the array, as half-open ranges: [0, 3, 7, 8] is 0, 1, 2 and 7."""


class JobHeld(TasksEvent):
    """Pending tasks were put on hold."""


class JobReleased(TasksEvent):
    """Held tasks were let go."""


class JobStopped(TasksEvent):
    """Pending tasks ended in `state`. Running ones were told to, and each ends by its own event."""

    state: JobState
    reason: str = ""


class JobRequeued(TasksEvent):
    """Ended tasks went back to the queue. Running ones were told to stop, and will follow."""

    expedite: bool = False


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


class JobStarted(AttemptEvent):
    """The script's process was created."""

    started_us: int
    stdout: str
    stderr: str


class AttemptEnded(AttemptEvent):
    state: JobState
    ended_us: int
    exit_code: int = 0
    signal: int = 0
    error: str = ""
    """Why the script could not be started, or how the attempt was lost."""


class JobCompleted(AttemptEnded):
    """A task that had been allocated came to its end, well or badly, and freed its resources."""


class JobInterrupted(AttemptEnded):
    """An attempt ended and freed its resources, and its task is pending again."""

    held: bool = False


EVENT_TYPES: tuple[type[Event], ...] = (
    EpochStarted,
    ConfigApplied,
    NodeJoined,
    NodeLeft,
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
    DependencySettled,
    JobAllocated,
    JobStarted,
    JobCompleted,
    JobInterrupted,
    JobsRetired,
)
