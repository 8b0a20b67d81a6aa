"""What the controller and an agent say to one another. The bounds are those of the log."""

from typing import Annotated

from msgspec import Meta, Struct

from rota.events.config import HealthConfig, ScriptsConfig
from rota.events.model import Amount, Containment, Digest, Hardware, JobSpec, Name, Share, Step

Whole = Annotated[int, Meta(ge=0, le=2**55)]
Line = Annotated[str, Meta(max_length=20_000)]

Key = tuple[int, int, int]
"""One attempt: the job's id, the task's position, and the attempt's number."""


class Fact(Struct, array_like=True, tag=True, gc=False):
    """About one node's part in an attempt. Repeating one does no harm."""

    key: Key


class Prepared(Fact):
    """The prolog has passed, and the node waits for the others."""


class Started(Fact):
    at_us: int
    stdout: Line
    stderr: Line
    pid: int = 0


class Exited(Fact):
    at_us: int
    exit_code: Amount = 0
    signal: Amount = 0
    timed_out: bool = False
    stopped: bool = False
    """An order to stop cut it short."""
    lost: bool = False
    error: Line = ""
    out_of_memory: bool = False
    prolog_failed: bool = False
    cpu_us: Whole = 0
    peak_memory_mib: Amount = 0
    clearing: bool = False
    """The epilog runs. The same fact follows without this mark."""
    fault: Line = ""
    """Why the node should be drained."""


class StepExited(Fact):
    number: int
    exit_code: Amount


AnyFact = Prepared | Started | Exited | StepExited


def is_final(fact: Fact) -> bool:
    return isinstance(fact, Exited) and not fact.clearing


class Report(Struct, tag=True, gc=False):
    facts: list[AnyFact]


class Health(Struct, tag=True):
    problem: Line


class Join(Struct, tag=True):
    node: Name
    hardware: Hardware
    agent_id: Line
    spool_id: Line
    known: list[Key]
    facts: list[AnyFact]
    user: Line = "root"
    """Whom the agent runs as."""
    boot_id: Line = ""
    containment: Containment = "sampled"
    problem: Line | None = None
    """None before its first check."""
    session: bytes = b""
    """New with each link. Launches name it, so they are of no use on another."""
    clock_us: Whole = 0
    """Launches expire by this clock, so the machines' clocks need not agree."""


class Enrol(Struct, tag=True):
    """Trades a join token for one of the node's own."""

    node: Name
    digest: Digest


class Enrolled(Struct):
    launch_key: bytes = b""
    refusal: str = ""


class Brief(Struct, gc=False):
    """What the tasks of one job have in common."""

    spec: JobSpec
    size: int
    payload: bytes | None = None


class Credential(Struct, array_like=True, gc=False):
    session: bytes
    serial: int
    issued_us: int
    signature: bytes = b""


class Grant(Struct, array_like=True, gc=False):
    """What a user may have on one node. Its credential signs every field."""

    credential: Credential | None
    key: Key
    user: str
    share: Share
    node_rank: int
    """In the job, or in the step. The script runs where it is 0."""


class Launch(Grant):
    array_index: int | None
    own_id: int
    time_limit_s: int | None
    variables: dict[str, str]
    """Those that describe the allocation."""
    waits: bool = False
    """After its prolog, until it is told to proceed."""
    cores: tuple[int, ...] = ()
    """Those that its CPUs may be chosen from; empty for any."""


class StepLaunch(Grant):
    step: Step
    """With this node's part alone."""
    first_rank: int
    variables: dict[str, str]


class Settings(Struct, frozen=True):
    """What a node needs of the configuration."""

    cluster: str = ""
    kill_wait_s: int = 30
    node_timeout_s: int = 300
    scripts: ScriptsConfig = ScriptsConfig()
    health: HealthConfig = HealthConfig()

    @property
    def heartbeat_s(self) -> float:
        return min(10, self.node_timeout_s / 4)


class Controls(Struct, gc=False, omit_defaults=True):
    """For attempts that have been launched. The agent hands them to the keeper as they are."""

    proceed: list[Key] = []
    pause: list[Key] = []
    resume: list[Key] = []
    signal: list[tuple[Key, int, str]] = []
    """For `script`, `steps`, `all`, or one step's number."""
    stop: list[Key] = []
    stop_within_s: list[tuple[Key, int]] = []
    """Like `stop`, with this long from TERM to KILL."""
    forget: list[Key] = []
    """Their ends are in the log."""


class Orders(Controls, kw_only=True):
    """From the controller to an agent, once their cause is durable."""

    epoch: int
    settings: Settings | None = None
    """On joining, and after a change."""
    briefs: dict[int, Brief] = {}
    launch: list[Launch] = []
    steps: list[StepLaunch] = []
    reboot: tuple[str, ...] | None = None
    """The features to come back with."""
    refusal: str = ""
    """Why the node may not join yet."""
    launch_key: bytes = b""
    """Only for an agent on the controller's private socket, which never enrols."""
