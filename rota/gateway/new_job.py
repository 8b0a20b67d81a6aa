"""The plain way to submit over HTTP. Its fields mean what they do in a producer's request."""

import uuid
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from rota.engine.producers.letters import open_letter
from rota.errors import Refusal
from rota.events.model import Amount, Expression, Instant, Text
from rota.events.requests import Submit

_NOTICE_FIELDS = ("webhook", "mail_type", "mail_user")


class NewJob(Struct, forbid_unknown_fields=True):
    """It needs a command or a script. Empty text and 0 mean the default."""

    request_id: Annotated[str, Meta(max_length=128)] = ""
    """A repeat of it gives the first job's id, and no second job."""
    command: str = ""
    """Run by /bin/sh."""
    script: str = ""
    """It begins with #!, and has no #SBATCH lines."""
    environment: dict[str, str] = {}
    name: Text = ""
    directory: Text = ""
    """Absolute. The default is the user's home."""
    nodes: Amount = 0
    tasks: Amount = 0
    cpus_per_task: Amount = 0
    memory_mib: Amount = 0
    """On each node."""
    gpus: Text = ""
    """`2` or `a100:2`."""
    constraint: Text = ""
    time_limit_s: Amount = 0
    begin_us: Instant = 0
    partition: Text = ""
    qos: Text = ""
    account: Text = ""
    array: Expression = ""
    """Indices such as `0-15:4,20`."""
    throttle: Amount = 0
    dependency: Expression = ""
    hold: bool = False
    retries: Amount = 0
    stdout: Text = ""
    stderr: Text = ""
    comment: Text = ""
    webhook: Text = ""
    mail_type: Text = ""
    mail_user: Text = ""


def as_request(job: NewJob) -> Submit:
    fields = msgspec.structs.asdict(job) | {"request_id": job.request_id or uuid.uuid4().hex}
    notices = {name: fields.pop(name) for name in _NOTICE_FIELDS}
    letter = open_letter(0, msgspec.json.encode(fields), "http", None)
    if not isinstance(letter.request, Submit):
        raise Refusal(letter.problem)
    return replace(letter.request, spec=replace(letter.request.spec, **notices))
