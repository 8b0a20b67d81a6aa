"""What an agent and its keeper say to one another."""

from msgspec import Struct, field

from rota.engine.agent.protocol import AnyFact, Controls, Key, Settings, StepLaunch
from rota.events.model import Containment, Limits


class Account(Struct, array_like=True, frozen=True):
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str
    shell: str


class Program(Struct, array_like=True, gc=False):
    arguments: bytes
    """Each one followed by NUL, and so are the variables."""
    environment: bytes
    directory: str
    umask: int
    limits: Limits
    stdin: str = ""
    stdout: str = ""
    stderr: str = ""
    append: bool = False


class Allotment(Struct, array_like=True, gc=False):
    """One node's part in an attempt."""

    key: Key
    user: str
    account: Account | None
    variables: dict[str, str]
    """They replace any that the user gives."""
    file_words: dict[str, int | str]
    """What the letters in a file's pattern stand for."""
    append: bool
    cpus: int
    allowed_cores: tuple[int, ...]
    memory_mib: int
    """0 is no limit."""
    time_limit_s: int | None
    warning: tuple[int, int, str] | None
    """A signal, how many seconds ahead of the limit, and for whom."""
    waits: bool
    is_first: bool
    script: Program | None
    """On the first node, unless the job is interactive."""
    error: str = ""
    """Why it cannot start."""
    fault: str = ""
    """The same, where the node is to blame."""
    is_revoked: bool = False


class Commands(Controls, tag=True):
    settings: Settings | None = None
    allot: list[Allotment] = field(default_factory=list)
    steps: list[StepLaunch] = field(default_factory=list)


class Reachable(Struct, tag=True):
    """Whether callers can get through to this node. Their absence counts only while they can."""

    value: bool


class Memory(Struct, tag=True):
    """A keeper's first message."""

    spool_id: str
    containment: Containment
    known: list[Key]
    facts: list[AnyFact]
