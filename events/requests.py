"""What can be asked of the controller, and what it answers. Requests are imperative."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from rota.events.config import Config
from rota.events.model import (
    Amount,
    Count,
    Demand,
    Expression,
    JobSpec,
    Name,
    Payload,
    Producer,
    Reservation,
    Signal,
    SignalTarget,
    Text,
    Token,
)


class Request(Struct, kw_only=True, tag=True, forbid_unknown_fields=True, gc=False):
    request_id: Annotated[str, Meta(max_length=128)] = ""


class Submit(Request):
    spec: JobSpec
    payload: Payload
    test_only: bool = False
    """Only check it, and describe the job that it would make."""


class JobRequest(Request):
    job: Expression
    """`7`, `7_3` or `7_[0-3,8]`."""


class Cancel(JobRequest):
    pass


class Hold(JobRequest):
    pass


class Release(JobRequest):
    pass


class Requeue(JobRequest):
    expedite: bool = False


class Update(JobRequest):
    changes: dict[str, Any]
    """Fields of the job's spec. `demand` is merged field by field."""


class SendSignal(JobRequest):
    signal: Signal
    target: SignalTarget = "all"
    step: Amount | None = None
    """Only to this one."""


class StartStep(JobRequest):
    """What it leaves open is taken from the job. The command goes to the nodes, not to the log."""

    name: Text
    demand: Demand = Demand()
    exact: bool = False
    overlap: bool = False
    time_limit_s: Amount | None = None


class CancelAll(Request):
    """As many as one commit can take. Repeat it until the queue is empty."""


class Reconfigure(Request):
    config: Config
    source: Text = ""
    restores: Amount = 0
    """For a rollback, the version that it brings back."""
    replaces: Amount = 0
    """If given, it is refused unless this version is still the running one."""


class CreateReservation(Request):
    reservation: Reservation
    """Its nodes are filled in from the next two fields."""
    nodes: Expression = "ALL"
    node_count: Count | None = None
    ignore_jobs: bool = False


class DeleteReservation(Request):
    name: Name


class NodeRequest(Request):
    nodes: Expression
    """A host list."""


class DrainNodes(NodeRequest):
    reason: Text
    evict: bool = False
    """Also give up on their running jobs."""


class ResumeNodes(NodeRequest):
    pass


class RemoveNodes(NodeRequest):
    pass


class RebootNodes(NodeRequest):
    reason: Text


class IssueToken(Request):
    token: Token


class RevokeToken(Request):
    token_id: Text


class AddProducer(Request):
    """Or change one. The gateway makes the topic, and fills in the other fields."""

    producer: Producer
    topic: Text = ""
    topic_id: Text = ""
    end_offset: Annotated[int, Meta(ge=0, le=2**62)] = 0


class RemoveProducer(Request):
    name: Text


class Schedule(Request):
    pass


class Inspect(Request):
    """Asks what only the controller knows: how its plugins are doing."""


AnyRequest = (
    Submit
    | Cancel
    | Hold
    | Release
    | Requeue
    | Update
    | SendSignal
    | StartStep
    | CancelAll
    | Reconfigure
    | CreateReservation
    | DeleteReservation
    | DrainNodes
    | ResumeNodes
    | RemoveNodes
    | RebootNodes
    | IssueToken
    | RevokeToken
    | AddProducer
    | RemoveProducer
    | Schedule
    | Inspect
)


class Reply(Struct, omit_defaults=True, gc=False):
    seq: int
    """Views that have reached this number show the request's effect."""
    job_id: int | None = None
    error: str = ""
    field: str = ""
    busy: bool = False
    """It was refused only for now."""
    warnings: tuple[str, ...] = ()
    details: dict[str, Any] | None = None
