"""The shapes of the answers about the cluster, and of those that add to a job's object."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from rota.engine.config_diff import Change
from rota.events.config import Config
from rota.events.model import Containment, JobSpec, JobState
from rota.gateway.objects import JobObject

NodeState = Literal[
    "idle", "mixed", "allocated", "completing", "draining", "drained", "rebooting", "away", "down"
]


class Problem(Struct, omit_defaults=True):
    error: str
    field: str = ""
    """The value that is at fault, if one is."""


class NodeObject(Struct, kw_only=True):
    name: str
    state: NodeState
    cpus: int
    memory_mib: int
    gpus: int
    resources: dict[str, int]
    used: dict[str, int]
    features: tuple[str, ...]
    partitions: list[str]
    changeable_features: tuple[tuple[str, ...], ...]
    weight: int
    topology_address: str
    topology_pattern: str
    containment: Containment
    reason: str | None
    away_since: datetime | None


class ReservationObject(Struct, kw_only=True):
    name: str
    duration_s: int
    nodes: str
    users: tuple[str, ...]
    accounts: tuple[str, ...]
    repeat: str
    time_zone: str
    magnetic: bool
    flex: bool
    maintenance: bool
    active: bool
    start: datetime | None
    """Of its present or next window."""
    end: datetime | None


class Leader(Struct):
    host: str
    address: str
    epoch: int


class NodeCounts(Struct):
    up: int
    away: int


class Status(Struct, kw_only=True):
    cluster: str
    leader: Leader | None
    seq: int | None
    """Of the last event, if a controller answers."""
    views_seq: int
    lag: int | None
    nodes: NodeCounts
    policy: str
    policy_settings: dict[str, Any]
    plugins: tuple[str, ...]
    plugin_errors: list[str]
    warnings: list[str]


class RunningConfig(Struct):
    config: Config
    source: str


class ConfigHeading(Struct):
    version: int
    seq: int
    time: datetime | None
    by: str
    source: str
    restores: int | None


class ConfigVersion(ConfigHeading):
    config: Config


class ConfigStep(ConfigHeading):
    changes: list[Change]


class Me(Struct):
    user: str
    role: str
    address: str
    """Where the gateway takes tokens; empty if nowhere."""
    pin: str | None
    """Of the cluster's certificate."""


class TokenObject(Struct):
    id: str
    kind: str
    subject: str
    label: str
    expires: datetime | None


class ProducerObject(Struct, kw_only=True):
    name: str
    users: tuple[str, ...]
    role: str
    schema_registry: str
    topic: str
    kafka: dict[str, str]
    next_offset: int
    accepted: int
    refused: int


class Output(Struct):
    data: bytes
    size: int
    """Of the whole file."""


class Submitted(Struct):
    id: str
    seq: int
    warnings: tuple[str, ...]


class StepObject(Struct):
    id: str
    name: str
    tasks: dict[str, int]
    """By node."""


class JobDetails(JobObject, kw_only=True):
    eligible: datetime | None
    dependency: str
    """The terms that are not yet met."""
    priority: int | None
    priority_factors: dict[str, int]
    spec: JobSpec
    steps: list[StepObject]
    states: dict[str, int] | None
    """How many of an array's tasks are in each."""
    parts: list[JobObject] | None


class Why(Struct):
    id: str
    state: JobState
    error: str | None
    reason: str | None
    needs: str
    obstacles: list[str]
    in_the_way: list[str]
    position: int | None
    expected_nodes: str
    expected_start: datetime | None


class PlannedAction(Struct):
    id: str
    action: Literal["start", "preempt", "suspend"]
    partition: str
    nodes: str
    time_limit_s: int | None
