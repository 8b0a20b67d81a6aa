"""What the controller, an agent and its keeper say to one another."""

from msgspec import Struct

from rota.events.model import Hardware, JobSpec, Name, Share

Key = tuple[int, int, int]
"""One attempt: the job's id, the task's position, and the attempt's number."""


class Fact(Struct, array_like=True, tag=True, gc=False):
    key: Key


class Started(Fact):
    at_us: int
    stdout: str
    stderr: str
    pid: int = 0


class Exited(Fact):
    at_us: int
    exit_code: int = 0
    signal: int = 0
    timed_out: bool = False
    stopped: bool = False
    """An order to stop reached the script while it ran."""
    lost: bool = False
    error: str = ""


class Report(Struct, tag=True, gc=False):
    """From the keeper to the agent, and on to the controller. Repeating one does no harm."""

    facts: list[Started | Exited]
    spool_id: str = ""
    """Set in a keeper's first report, which tells all that it knows."""


class Join(Struct, tag=True):
    node: Name
    hardware: Hardware
    agent_id: str
    spool_id: str
    known: list[Key]
    facts: list[Started | Exited]


class Brief(Struct, gc=False):
    """What the tasks of one job have in common."""

    user: str
    spec: JobSpec
    size: int
    payload: bytes | None = None


class Launch(Struct, array_like=True, gc=False):
    key: Key
    array_index: int | None
    own_id: int
    shares: tuple[Share, ...]
    partition: str
    qos: str
    reservation: str
    time_limit_s: int | None


class Orders(Struct, gc=False):
    """From the controller to an agent, once their cause is durable."""

    epoch: int
    cluster: str
    kill_wait_s: int
    briefs: dict[int, Brief] = {}
    launch: list[Launch] = []
    stop: list[Key] = []
    forget: list[Key] = []
    """Their exits are in the log."""
    refusal: str = ""
    """Why the node may not join yet."""


class Spawn(Struct, array_like=True, gc=False):
    key: Key
    argv: list[bytes]
    environment: dict[bytes, bytes]
    directory: str
    stdin: str
    stdout: str
    stderr: str
    append: bool
    umask: int
    time_limit_s: int | None
    warn_signal: int | None
    warn_before_s: int
    error: str = ""
    """Set if the agent already knows that it cannot start."""


class Commands(Struct, gc=False):
    """From the agent to its keeper."""

    kill_wait_s: int
    spawn: list[Spawn]
    stop: list[Key]
    forget: list[Key]
