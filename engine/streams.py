"""What `rota run` and a node's keeper say to one another, through a gateway and the agent.

Output and input are numbered and acknowledged, so that both go on where they were after any of the
processes in between has restarted.
"""

from typing import Annotated

from msgspec import Meta, Struct

from rota.engine.agent.protocol import Key
from rota.events.model import MAX_ENVIRONMENT_BYTES, Amount, Limits, Name, Signal, Text

HOLDER = -1
"""In place of a step's number: the command that keeps an interactive job alive."""
STOPPED = "the job was stopped"
"""A node is not told why, but the cluster can be asked."""
MAX_INPUT_BYTES = 2**18
MAX_WINDOW_BYTES = 2**20
MAX_MESSAGE_BYTES = 5 * 2**20

Block = Annotated[bytes, Meta(max_length=MAX_ENVIRONMENT_BYTES)]
Size = Annotated[int, Meta(ge=0, le=65_535)]


class Message(Struct, array_like=True, tag=True, gc=False):
    pass


class Resize(Message):
    rows: Size
    columns: Size


class Command(Struct):
    arguments: Block
    """Each one followed by NUL, and so are the variables."""
    environment: Block
    directory: Text
    umask: Annotated[int, Meta(ge=0, le=0o777)]
    limits: Limits
    input_rank: int | None = None
    """The one task that gets the input. None is all of them, and -1 is none."""
    stdin: Text = ""
    stdout: Text = ""
    stderr: Text = ""
    """Patterns of a file for each task, on its node. Empty for the stream."""
    append: bool | None = None
    """None is as the job's own output."""
    terminal: Resize | None = None
    """For task 0."""


class Attach(Message):
    key: Key
    number: int
    command: Command | None
    seen: Annotated[int, Meta(ge=0)]
    """How many records have arrived."""
    window_bytes: Annotated[int, Meta(ge=1, le=MAX_WINDOW_BYTES)]


class Seen(Message):
    records: Annotated[int, Meta(ge=0)]


class Input(Message):
    number: int
    """From 1. The next is sent when every node has taken this one."""
    data: Annotated[bytes, Meta(max_length=MAX_INPUT_BYTES)]
    """Empty at the end."""


class Kill(Message):
    signal: Signal


class Finish(Message):
    """From a holder."""

    exit_code: Amount


class Hangup(Message):
    for_good: bool = False
    """The caller's process is gone, not just its connection."""


FromCaller = Attach | Seen | Input | Kill | Resize | Finish | Hangup


class ReadFile(Message):
    """Only ever from a gateway, which has looked the path up."""

    path: str
    offset: int


class Chunk(Message):
    rank: int
    stream: int
    data: bytes


class TaskEnded(Message):
    rank: int
    exit_code: int
    signal: int = 0
    error: str = ""


class Done(Message):
    """A node's last record."""

    cause: str = ""
    """If it was cut short."""


Record = Chunk | TaskEnded | Done


class Output(Message):
    first: int
    records: list[Record]
    inputs_taken: int


class Absent(Message):
    """The node cannot be reached, or has no such step: not yet, or no longer."""

    is_reachable: bool


class FilePart(Message):
    data: bytes
    size: int
    error: str = ""


FromNode = Output | Absent | FilePart


class ToNode(Message):
    """From a caller to the gateway."""

    node: Name
    message: FromCaller


class ToCaller(Message):
    node: str
    message: FromNode


class Relayed(Struct, tag=True):
    """From a gateway to a keeper. A channel is one caller's connection."""

    channel: int
    user: str
    message: FromCaller | ReadFile


class Returned(Struct, tag=True):
    channel: int
    message: FromNode
