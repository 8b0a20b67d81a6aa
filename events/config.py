"""The cluster's configuration. The TOML file has exactly this shape."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rota.events.model import Amount, Count, Expression, Name, Text

Setting = bool | int | float | str | list[str]
# A name, a group, a host list or `all`. With `~` before it, it is left out.
Word = Annotated[str, Meta(max_length=100_000, pattern=r"^~?[A-Za-z0-9_][\w.@$,\[\]-]*\Z")]
Words = tuple[Word, ...]
PreemptMode = Literal["off", "cancel", "requeue", "suspend"]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SchedulerConfig(Section, frozen=True):
    policy: Name = "backfill"
    plugins: tuple[Name, ...] = ()
    interval_s: Count = 30
    complete_wait_s: Amount = 0
    reduce_completing_frag: bool = False
    node_timeout_s: Count = 300
    time_slice_s: Annotated[int, Meta(ge=5, le=10**9)] = 30
    """In partitions with `oversubscribe`."""
    restart_action: Literal["resubmit", "none", "rerun"] = "resubmit"
    """For a job that was routed to a partition, and is pending again."""
    dump_file: Text = ""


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
    order: Literal["multifactor", "prime_time", "usage"] = "multifactor"
    starving_after_s: Count | None = None
    interactive_starving_after_s: Amount | None = None
    """In prime time, on top of the job's own time limit."""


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


class NotificationsConfig(Section, frozen=True):
    """Nothing is sent anywhere until `allowed_urls`, `sendmail` or a `[[webhooks]]` is set."""

    allowed_urls: Annotated[tuple[Text, ...], Meta(max_length=1000)] = ()
    """A job's webhook must be one of these, or lie below one."""
    sendmail: Text = ""
    """The program's absolute path."""
    mail_from: Text = ""
    mail_domain: Text = ""
    """Added to a recipient that has none."""
    timeout_s: Annotated[int, Meta(ge=1, le=300)] = 10
    first_retry_s: Annotated[int, Meta(ge=1, le=600)] = 5
    give_up_after_s: Count = 86_400
    secret_version: Count = 1
    """Raising it replaces every signing secret."""


class WebhookConfig(Section, frozen=True):
    """The site's own receiver of events."""

    name: Name
    url: Text
    events: tuple[Name, ...] = ()
    """Their types. Empty is all."""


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
    weight: Annotated[int, Meta(ge=0, le=2**32)] | None = None
    """Lighter nodes are used first."""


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
    users: Words = ()
    accounts: Words = ()
    qos: Words = ()
    min_time_s: Count | None = None
    min_nodes: Count | None = None
    default_memory_per_cpu_mib: Count | None = None
    exclusive: bool = False
    """Its jobs take whole nodes."""
    role: Literal["batch", "routing", "special", "external", "dedicated"] = "batch"
    routes_to: tuple[Name, ...] = ()
    cpu_set: Text = ""
    """On each of its nodes: `0-3,8` or `0x0F`."""
    oversubscribe: Annotated[int, Meta(ge=1, le=64)] = 1
    """How many of its jobs may take turns on one CPU."""
    preempt_mode: PreemptMode | None = None
    grace_s: Amount | None = None


class QosConfig(Section, frozen=True):
    name: Name
    default: bool = False
    priority: Amount = 0
    max_time_s: Count | None = None
    max_nodes: Count | None = None
    max_running_per_user: Count | None = None
    preempts: tuple[Name, ...] = ()
    preempt_mode: PreemptMode | None = None
    grace_s: Amount | None = None
    exempt_s: Amount | None = None


class AccountConfig(Section, frozen=True):
    name: Name
    parent: Name | None = None
    shares: Count = 1
    users: tuple[Name, ...] = ()
    qos: tuple[Name, ...] = ()
    allocation_cpu_hours: Count | None = None
    """Beyond this, its usage decays more slowly in the order by usage."""


class LimitConfig(Section, frozen=True):
    """Selectors, each counted together or `per_` member, and caps: a number, or such as `50%`."""

    name: Name
    users: Words = ()
    per_user: Words = ()
    partitions: Words = ()
    per_partition: Words = ()
    projects: Words = ()
    """A job's project is its account."""
    per_project: Words = ()
    hosts: Words = ()
    per_host: Words = ()
    jobs: Amount | None = None
    cpus: Amount | Text | None = None
    memory_mib: Annotated[int, Meta(ge=0, le=10**12)] | Text | None = None
    gpus: Amount | Text | None = None
    resources: dict[Text, Amount | Text] = {}
    """Licences, named resources, and GPUs of one type."""


class TopologyConfig(Section, frozen=True):
    plugin: Literal["flat", "tree", "block"] | None = None
    rank_nodes: bool = False
    max_switch_wait_s: Amount = 300
    block_sizes: Annotated[tuple[Count, ...], Meta(max_length=32)] = ()


class SwitchConfig(Section, frozen=True):
    name: Name
    nodes: Expression = ""
    switches: Expression = ""


class BlockConfig(Section, frozen=True):
    name: Name
    nodes: Expression


class PreemptionConfig(Section, frozen=True):
    """A victim's partition (by tier) or its QOS (by QOS) may override the mode and the times."""

    by: Literal["none", "tier", "qos"] = "none"
    mode: PreemptMode = "requeue"
    grace_s: Amount = 0
    exempt_s: Amount = 0
    needs_higher_priority: bool = False
    youngest_first: bool = False


class CalendarConfig(Section, frozen=True):
    time_zone: Text = "UTC"
    prime_time: Text = ""
    """Such as `08:00-17:00`, Monday to Friday."""
    enforce_from: Text = ""
    max_prime_s: Amount | None = None
    """The most of a job's time limit that may fall in prime time."""
    small_job_nodes: Amount = 0
    small_max_prime_s: Amount | None = None
    small_max_time_s: Count | None = None
    large_max_time_s: Count | None = None
    prime_drain: bool = False
    early_release_s: Amount = 0
    early_release_idle_s: Amount = 0
    country: Text = ""
    """Its public holidays count: `US`, or with a region, `DE-BY`."""
    holidays: tuple[Text, ...] = ()
    holidays_file: Text = ""
    dedicated_file: Text = ""
    dedicated_command: Text = ""
    refresh_s: Count = 300
    """How often that command runs."""


class WindowConfig(Section, frozen=True):
    start: Text
    """ISO 8601. Without an offset, it is in the calendar's time zone."""
    end: Text
    nodes: Expression = "ALL"
    reason: Text = ""


class PrimeHours(Section, frozen=True):
    weekday: int
    """Monday is 0."""
    start_minute: int
    end_minute: int


class HolidayTable(Section, frozen=True):
    """What a PBS holidays file says."""

    year: int | None = None
    days: tuple[int, ...] = ()
    """Of the year, from 1."""
    prime: tuple[PrimeHours, ...] = ()


class Almanac(Section, frozen=True):
    """The last good contents of what the calendar's configuration points to."""

    sources: tuple[str, ...] = ("", "", "")
    """The holidays file, the dedicated-time file and the command."""
    holidays: HolidayTable = HolidayTable()
    dedicated_by_file: tuple[WindowConfig, ...] = ()
    dedicated_by_command: tuple[WindowConfig, ...] = ()


def sources_of(calendar: CalendarConfig) -> tuple[str, ...]:
    return calendar.holidays_file, calendar.dedicated_file, calendar.dedicated_command


class Config(Section, frozen=True):
    scheduler: SchedulerConfig = SchedulerConfig()
    priority: PriorityConfig = PriorityConfig()
    jobs: JobsConfig = JobsConfig()
    access: AccessConfig = AccessConfig()
    scripts: ScriptsConfig = ScriptsConfig()
    health: HealthConfig = HealthConfig()
    notifications: NotificationsConfig = NotificationsConfig()
    webhooks: Annotated[tuple[WebhookConfig, ...], Meta(max_length=32)] = ()
    licenses: dict[Name, Amount] = {}
    settings: dict[Name, dict[str, Setting]] = {}
    """By the name of a policy or plugin."""
    nodes: tuple[NodeConfig, ...] = ()
    partitions: Annotated[tuple[PartitionConfig, ...], Meta(min_length=1)] = (
        PartitionConfig("main"),
    )
    qos: Annotated[tuple[QosConfig, ...], Meta(min_length=1)] = (QosConfig("normal"),)
    accounts: tuple[AccountConfig, ...] = ()
    groups: dict[Name, Words] = {}
    limits: Annotated[tuple[LimitConfig, ...], Meta(max_length=5000)] = ()
    topology: TopologyConfig = TopologyConfig()
    switches: tuple[SwitchConfig, ...] = ()
    blocks: tuple[BlockConfig, ...] = ()
    preemption: PreemptionConfig = PreemptionConfig()
    calendar: CalendarConfig = CalendarConfig()
    dedicated_times: Annotated[tuple[WindowConfig, ...], Meta(max_length=2000)] = ()
    outages: Annotated[tuple[WindowConfig, ...], Meta(max_length=2000)] = ()
