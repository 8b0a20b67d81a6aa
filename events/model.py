"""The values that events and requests are made of.

The string under a field is its documentation in the Avro schema.
"""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
DAY_US = 86_400 * SECOND_US

CPUS = "cpus"
MEMORY = "memory_mib"
GPU = "gpu"
HOME = "~"

MAX_SCRIPT_BYTES = 4 * 2**20
MAX_ENVIRONMENT_BYTES = 2**20

# Bounds of the format, checked wherever input is decoded. Paths and variables cannot hold NUL.
Text = Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*$")]
Expression = Annotated[str, Meta(max_length=100_000, pattern=r"^[^\x00]*$")]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][\w.@$-]{0,127}\Z")]
Names = Annotated[tuple[Name, ...], Meta(max_length=16)]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Amount = Annotated[int, Meta(ge=0, le=10**9)]
Instant = Annotated[int, Meta(ge=0, le=2**55)]
Signal = Annotated[int, Meta(ge=1, le=64)]
Limits = Annotated[dict[str, Annotated[int, Meta(ge=-1, le=2**63 - 1)]], Meta(max_length=16)]
Label = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}\Z")]
SIGNAL_NAME = r"[A-Za-z0-9_][A-Za-z0-9_./=-]{0,199}"
SignalName = Annotated[str, Meta(pattern=rf"^{SIGNAL_NAME}\Z")]
Retries = Annotated[int, Meta(ge=0, le=1000)]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]

# Half-open runs of integers, flattened: (0, 3, 7, 8) is 0, 1, 2 and 7.
Ranges = tuple[int, ...]


class Value(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    pass


class JobState(StrEnum):
    PENDING = "PENDING"
    CONFIGURING = "CONFIGURING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    COMPLETING = "COMPLETING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    DEADLINE = "DEADLINE"
    NODE_FAIL = "NODE_FAIL"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    PREEMPTED = "PREEMPTED"
    REQUEUED = "REQUEUED"


class Trigger(StrEnum):
    """Why a scheduling pass ran. Of several that are due at once, the first listed is named."""

    FIRST_RUN = "first_run"
    ON_DEMAND = "on_demand"
    RECONFIGURED = "reconfigured"
    NODE_CHANGED = "node_changed"
    JOB_ENDED = "job_ended"
    JOB_ARRIVED = "job_arrived"
    JOB_CHANGED = "job_changed"
    TIMER = "timer"
    INTERVAL = "interval"
    REPEAT = "repeat"


class Demand(Value, frozen=True):
    """What a job asks for. Each field means what sbatch's option of that name means."""

    min_nodes: Count | None = None
    max_nodes: Count | None = None
    tasks: Count | None = None
    tasks_per_node: Count | None = None
    tasks_per_gpu: Count | None = None
    cpus_per_task: Count | None = None
    cpus_per_gpu: Count | None = None
    min_cpus_per_node: Count | None = None
    memory_per_node_mib: Amount | None = None
    """0 is all of the node's memory."""
    memory_per_cpu_mib: Amount | None = None
    memory_per_gpu_mib: Amount | None = None
    gpus: Text = ""
    """For the whole job: `2` or `a100:2`."""
    gpus_per_node: Text = ""
    gpus_per_task: Text = ""
    gres: Text = ""
    """On each node: `gpu:a100:2,fpga`."""
    licenses: Text = ""
    """From the cluster's pools: `matlab:2,ansys`."""
    exclusive: bool = False
    nodelist: Expression = ""
    exclude: Expression = ""
    constraint: Text = ""
    prefer: Text = ""
    reboot: bool = False
    switches: Count | None = None
    switch_wait_s: Amount | None = None
    """How long it holds out for so few leaf switches."""
    segment: Count | None = None


class JobSpec(Value, frozen=True):
    """Everything about a job that is not secret."""

    name: Text
    directory: Text
    """Absolute, or `~` for the user's home. File names are relative to it."""
    demand: Demand = Demand()
    array: Expression = ""
    """Indices such as `0-15:4,20`; empty for a plain job."""
    throttle: Count | None = None
    """How many of the array's tasks may run at once."""
    partitions: Names = ()
    qos: Names = ()
    reservations: Names = ()
    account: Text = ""
    nice: Annotated[int, Meta(ge=-(2**31), le=2**31)] = 0
    time_limit_s: Amount | None = None
    """Null is the partition's default, and 0 is no limit."""
    time_min_s: Count | None = None
    begin_us: Instant | None = None
    deadline_us: Instant | None = None
    dependency: Expression = ""
    kill_on_invalid_dependency: bool | None = None
    hold: bool = False
    requeue: bool = True
    retries: Retries = 0
    """How many more times each task is run if it fails."""
    retry_delay_s: Amount = 10
    """Before the first retry. It doubles with each further one."""
    interactive: bool = False
    """It has no script, and lasts while the command that asked for it holds it."""
    warn_signal: Signal | None = None
    """Sent to the script `warn_before_s` ahead of its time limit."""
    warn_steps: bool = False
    """Send it to the steps instead."""
    warn_before_s: Amount = 60
    stdin: Text = ""
    stdout: Text = ""
    stderr: Text = ""
    append: bool = False
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    command: Text = ""
    """The script's path at submission. Never the text of `--wrap`, which may hold secrets."""
    submit_directory: Text = ""
    submit_host: Text = ""
    clusters: Names = ()
    comment: Text = ""
    wckey: Text = ""
    mail_type: Text = ""
    mail_user: Text = ""
    webhook: Text = ""
    """A URL that is told of its start and its end."""


class Payload(Value, frozen=True):
    """The secret part of a job. It is stored apart from the events."""

    script: Annotated[bytes, Meta(max_length=MAX_SCRIPT_BYTES)]
    arguments: Annotated[bytes, Meta(max_length=MAX_ENVIRONMENT_BYTES)] = b""
    """Each one followed by NUL."""
    environment: Annotated[bytes, Meta(max_length=MAX_ENVIRONMENT_BYTES)] = b""
    """`NAME=value` entries, each followed by NUL."""
    limits: Limits = {}
    """The submitter's soft resource limits. -1 is none."""


class Share(Value, frozen=True):
    """The part of an allocation that lies on one node."""

    node: str
    tasks: int
    resources: dict[str, int]
    """`cpus`, `memory_mib`, `gpu`, `gpu:TYPE` and the site's own names. Zeros are left out."""
    gpu_devices: tuple[int, ...] = ()
    cores: tuple[int, ...] = ()
    """Its own CPUs, on a node where partitions claim sets of them. They count from 0."""


class Hardware(Value, frozen=True):
    """What a node's agent reports."""

    cpus: Count
    memory_mib: Count
    gpus: Text = ""
    """In device order: `4` or `a100:2,v100:2`."""


Containment = Literal["cgroup", "sampled"]
SuspensionCause = Literal["preemption", "time_slice", "calendar"]
SignalTarget = Literal["script", "steps", "all"]


class Outcome(Value, frozen=True):
    """How an attempt went."""

    state: JobState
    ended_us: int
    exit_code: int = 0
    signal: int = 0
    error: str = ""
    again: bool = False
    """Its task goes back to the queue."""
    held: bool = False


class StepPart(Value, frozen=True):
    """The part of a step that lies on one node."""

    node: str
    tasks: int
    cpus: int
    gpu_devices: tuple[int, ...] | None = None
    """Null if it asked for none: it then sees the job's, and holds none."""
    memory_mib: int = 0


class Step(Value, frozen=True):
    """Tasks that are started together inside an allocation. Their ranks follow the parts."""

    number: int
    name: str
    parts: tuple[StepPart, ...]
    cpus_per_task: int | None = None
    gpus_per_task: int | None = None
    overlap: bool = False
    """It shares its CPUs and GPUs with other steps."""
    time_limit_s: int | None = None


class Token(Value, frozen=True):
    """What is known of a secret. The secret itself is never stored."""

    digest: Digest
    """Its SHA-256. The first 12 digits are the token's id."""
    kind: Literal["user", "join", "node"]
    """It acts as a user, lets new nodes join, or is one node's own."""
    subject: Text = ""
    """The user or the node."""
    label: Text = ""
    expires_us: Instant | None = None

    @property
    def id(self) -> str:
        return token_id(self.digest)


class Producer(Value, frozen=True):
    """An outside system that may send requests through its own Kafka topic."""

    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}\Z")]
    users: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=1000)]
    """Whom it may act as. `all` is every user who has no other role."""
    role: Literal["user", "operator", "administrator"] = "user"
    schema_registry: Text = ""


def token_id(digest: str) -> str:
    return digest[:12]


DependencyKind = Literal[
    "after",
    "afterany",
    "afterok",
    "afternotok",
    "aftercorr",
    "afterburstbuffer",
    "singleton",
    "signal",
]


class Condition(Value, frozen=True):
    """One term of a dependency."""

    text: str
    """Such as `afterok:7_3`. It names the term within its job."""
    kind: DependencyKind
    job_id: int = 0
    task: int | None = None
    """A position in the target's array; null for the whole job."""
    delay_s: int = 0
    source: str = ""
    """For an outside fact: the user whose signal it waits for, or the other cluster."""
    subject: str = ""
    """The signal's name, or the term as that cluster would write it."""


class Reservation(Value, frozen=True):
    """Whole nodes, set aside for some users or accounts during a window."""

    name: Name
    start_us: Instant
    duration_s: Count
    nodes: tuple[Name, ...] = ()
    users: tuple[Name, ...] = ()
    accounts: tuple[Name, ...] = ()
    repeat: Literal["never", "hourly", "daily", "weekday", "weekend", "weekly"] = "never"
    time_zone: Text = "UTC"
    """A daily or weekly window keeps its time of day in this zone."""
    magnetic: bool = False
    flex: bool = False
    maintenance: bool = False


When = Literal["success", "failure", "always"]


class StageState(StrEnum):
    WAITING = "WAITING"
    SUBMITTED = "SUBMITTED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    SKIPPED = "SKIPPED"
    UPSTREAM_FAILED = "UPSTREAM_FAILED"


class WorkflowState(StrEnum):
    ARRIVING = "ARRIVING"
    RUNNING = "RUNNING"
    CANCELLING = "CANCELLING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


class Recipe(Value, frozen=True):
    """An admitted description, which any number of a workflow's stages may share."""

    spec: JobSpec
    conditions: tuple[Condition, ...] = ()


class StagePlan(Value, frozen=True):
    """One node of a workflow's graph. It becomes a job when those before it have ended."""

    name: str
    recipe: int
    after: tuple[int, ...] = ()
    """Positions of earlier stages."""
    when: When = "success"


class Scripts(Value, frozen=True):
    """The payload that a run of a workflow's stages share."""

    scripts: tuple[bytes, ...]
    environment: bytes
    limits: dict[str, int]


Overlap = Literal["skip", "allow", "replace"]
Missed = Literal["skip", "once"]


class Cron(Value, frozen=True):
    """A job or a workflow that is submitted on a schedule."""

    user: str
    name: str
    schedule: str
    time_zone: str
    overlap: Overlap
    missed: Missed
    kind: Literal["job", "workflow"]
    payload_id: int
    """Of the request that each tick repeats."""


class Remote(Value, frozen=True):
    """Another cluster, on whose jobs this one's may depend."""

    name: str
    address: str
    payload_id: int
    """Of the token for its gateway."""
