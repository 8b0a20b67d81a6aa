"""What can be asked of the controller, and what it answers. Requests are imperative."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from rota.events.config import Config
from rota.events.model import (
    MAX_ENVIRONMENT_BYTES,
    MAX_SCRIPT_BYTES,
    Amount,
    Count,
    Demand,
    Expression,
    JobSpec,
    Label,
    Limits,
    Missed,
    Name,
    Overlap,
    Payload,
    Producer,
    Reservation,
    Signal,
    SignalName,
    SignalTarget,
    Text,
    Token,
    Value,
    When,
)

MAX_WORKFLOW_JOBS = 200_000
MAX_WORKFLOW_SPECS = 5_000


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


class WorkflowJob(Value, frozen=True):
    # No patterns here: a large request must decode in a moment. It is checked in slices.
    name: str
    script: Annotated[bytes, Meta(max_length=MAX_SCRIPT_BYTES)]
    spec: Amount = 0
    """A position in the workflow's `specs`."""
    after: tuple[str, ...] = ()
    """Jobs that are listed before it."""
    when: When = "success"


class SubmitWorkflow(Request):
    name: Text
    specs: Annotated[tuple[JobSpec, ...], Meta(min_length=1, max_length=MAX_WORKFLOW_SPECS)]
    """Their names are not used. An `array` is `0-N`."""
    jobs: Annotated[tuple[WorkflowJob, ...], Meta(min_length=1, max_length=MAX_WORKFLOW_JOBS)]
    environment: Annotated[bytes, Meta(max_length=MAX_ENVIRONMENT_BYTES)] = b""
    limits: Limits = {}


class CancelWorkflow(Request):
    workflow_id: Count


class ResumeWorkflow(Request):
    workflow_id: Count


class SetCron(Request):
    """Adds one of the caller's, or replaces it."""

    name: Label
    schedule: Text
    work: Submit | SubmitWorkflow
    time_zone: Text = "UTC"
    overlap: Overlap = "skip"
    missed: Missed = "skip"


class RemoveCron(Request):
    name: Text
    user: Text = ""


class PauseCron(Request):
    name: Text
    user: Text = ""
    paused: bool = True


class Notify(Request):
    """Sends a signal in the caller's name."""

    name: SignalName
    outcome: Literal["ready", "failed", "clear"] = "ready"


class AddRemote(Request):
    name: Label
    address: Text
    token: Text


class RemoveRemote(Request):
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
    | SubmitWorkflow
    | CancelWorkflow
    | ResumeWorkflow
    | SetCron
    | RemoveCron
    | PauseCron
    | Notify
    | AddRemote
    | RemoveRemote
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
    workflow_id: int | None = None
    pending: bool = False
    """Only inside the controller: the core is still at work on it, and will fill it in."""
