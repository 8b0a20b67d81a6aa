"""What outside systems write to their request topics. `schemas/` has it as Avro."""

from typing import Annotated, Literal

from msgspec import Meta, field

from rota.events.model import Amount, Expression, Instant, Retries, Text, Value

MAX_RECORD_BYTES = 2**20

RequestId = Annotated[str, Meta(min_length=1, max_length=128)]


class ProducerRequest(Value, frozen=True):
    """One request. As JSON it has the same fields. Empty text and 0 mean the default."""

    request_id: RequestId
    """Chosen by the producer. Its outcome carries it, and a repeat of it is not carried out."""
    action: Literal[
        "submit", "cancel", "requeue", "signal", "schedule", "reconfigure", "notify"
    ] = "submit"
    user: Text = ""
    """Whom it acts as. The default is the first user that the producer was added with."""
    command: str = ""
    """submit: run by /bin/sh. It is a secret, as the script and the environment are."""
    script: str = ""
    """submit: in place of a command. It begins with #!, and has no #SBATCH lines."""
    environment: dict[str, str] = field(default_factory=dict)
    name: Text = ""
    """submit: the job's name; the default is the producer's."""
    directory: Text = ""
    """submit: absolute. The default is the user's home."""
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
    retries: Retries = 0
    """submit: how many more times it is run if it fails."""
    stdout: Text = ""
    stderr: Text = ""
    comment: Text = ""
    job: Expression = ""
    """cancel, requeue, signal: `7`, `7_3` or `7_[0-3]`."""
    signal: Text = ""
    """signal: such as `USR1`. notify: the name that jobs wait for, such as `dataset-ready`."""
    config: str = ""
    """reconfigure: the whole configuration, as TOML."""
