"""The cluster's configuration. The TOML file has exactly this shape."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rota.events.model import Amount, Count, Expression, Name, Text

Setting = bool | int | float | str | list[str]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SchedulerConfig(Section, frozen=True):
    policy: Name = "backfill"
    plugins: tuple[Name, ...] = ()
    interval_s: Count = 30
    complete_wait_s: Amount = 0
    reduce_completing_frag: bool = False
    node_timeout_s: Count = 300


class PriorityConfig(Section, frozen=True):
    """Each weight is multiplied by a factor between 0 and 1."""

    age: Amount = 1000
    fair_share: Amount = 1000
    size: Amount = 0
    partition: Amount = 1000
    qos: Amount = 1000
    max_age_s: Count = 7 * 86_400
    half_life_days: Annotated[int, Meta(ge=1, le=30)] = 7
    cpus_per_gpu: Amount = 8
    """In fair share, a GPU costs as much as this many CPUs."""


class JobsConfig(Section, frozen=True):
    kill_wait_s: Amount = 30
    default_memory_per_cpu_mib: Amount = 0
    max_array_size: Annotated[int, Meta(ge=1, le=10**7)] = 4_000_001
    kill_on_invalid_dependency: bool = False
    keep_ended_s: Count = 7 * 86_400
    """How long an ended job keeps its script, and so can be requeued."""


class AccessConfig(Section, frozen=True):
    operators: tuple[Name, ...] = ()
    administrators: tuple[Name, ...] = ()
    may_reboot: tuple[Name, ...] = ("all",)
    """Whose jobs may have nodes rebooted into other features."""


class ScriptsConfig(Section, frozen=True):
    """The site's own commands, each for `/bin/sh -c`."""

    prolog: Text = ""
    epilog: Text = ""
    controller_prolog: Text = ""
    controller_epilog: Text = ""
    timeout_s: Amount = 0
    """For those four. 0 is none."""
    hold_on_prolog_failure: bool = True
    reboot: Text = ""
    reboot_timeout_s: Count = 600


class HealthConfig(Section, frozen=True):
    check: Text = ""
    interval_s: Count = 300
    timeout_s: Count = 60
    min_free_mib: Amount = 32
    """On the disk that holds a node's spool."""


class NodeConfig(Section, frozen=True):
    """Overrides and adds to what the named nodes' agents report."""

    names: Expression
    cpus: Count | None = None
    memory_mib: Count | None = None
    gpus: Amount | Text | None = None
    features: tuple[Name, ...] = ()
    changeable_features: tuple[tuple[Name, ...], ...] = ()
    """Groups, of which a reboot can make one feature each active."""
    resources: dict[Name, Amount] = {}


class PartitionConfig(Section, frozen=True):
    name: Name
    nodes: Expression = "ALL"
    default: bool = False
    state: Literal["up", "down", "drain", "inactive"] = "up"
    tier: Amount = 1
    priority: Amount = 0
    default_time_s: Count | None = None
    max_time_s: Count | None = None
    max_nodes: Count | None = None
    users: tuple[Name, ...] = ()
    accounts: tuple[Name, ...] = ()
    qos: tuple[Name, ...] = ()


class QosConfig(Section, frozen=True):
    name: Name
    default: bool = False
    priority: Amount = 0
    max_time_s: Count | None = None
    max_nodes: Count | None = None
    max_running_per_user: Count | None = None


class AccountConfig(Section, frozen=True):
    name: Name
    parent: Name | None = None
    shares: Count = 1
    users: tuple[Name, ...] = ()
    qos: tuple[Name, ...] = ()


class Config(Section, frozen=True):
    scheduler: SchedulerConfig = SchedulerConfig()
    priority: PriorityConfig = PriorityConfig()
    jobs: JobsConfig = JobsConfig()
    access: AccessConfig = AccessConfig()
    scripts: ScriptsConfig = ScriptsConfig()
    health: HealthConfig = HealthConfig()
    licenses: dict[Name, Amount] = {}
    settings: dict[Name, dict[str, Setting]] = {}
    """By the name of a policy or plugin."""
    nodes: tuple[NodeConfig, ...] = ()
    partitions: Annotated[tuple[PartitionConfig, ...], Meta(min_length=1)] = (
        PartitionConfig("main"),
    )
    qos: Annotated[tuple[QosConfig, ...], Meta(min_length=1)] = (QosConfig("normal"),)
    accounts: tuple[AccountConfig, ...] = ()
