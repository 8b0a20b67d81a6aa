"""The client. It holds no socket between calls, so threads and forks may share one."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, Unpack, overload
from urllib.parse import urlencode

import msgspec

from rota.client import REQUESTS_PER_CALL, Client, NotRunning, Remote
from rota.errors import Refusal, RotaError, Unavailable
from rota.events.model import JobState
from rota.events.types import EVENT_TYPES, Event, JobCompleted, JobStopped
from rota.home import Home
from rota.sdk.jobs import Job, JobInfo, deadline_after, wait_for
from rota.sdk.submissions import Command, JobOptions, Path, Submission
from rota.sdk.workflows import WorkflowInfo, WorkflowRun
from rota.workflow_file import read_workflow
from rota.workflows import Workflow

E = TypeVar("E", bound=Event)

MAX_CALL_BYTES = 16 * 2**20

_EVENT_TYPES = {each.__name__: each for each in EVENT_TYPES}


def connect(
    address: str | None = None, *, token: str | None = None, home: Path | None = None
) -> "Connection":
    """To the cluster that the command line would use, unless another is named."""
    if address and home:
        raise RotaError("give an address or a home, not both")
    address = None if home else address or os.environ.get("ROTA_ADDRESS")
    token = token or (os.environ.get("ROTA_TOKEN") if address else None)
    if bool(address) != bool(token):
        raise RotaError("an address and a token go together; see `rota token`")
    if address and token:
        return Connection(Client(remote=Remote(address, token)))
    return Connection(Client(Home(os.fspath(home) if home else None)))


class BatchRefused(Refusal):
    """Some of a batch were refused. The others are queued."""

    def __init__(self, results: list[Job | Refusal]) -> None:
        refused = [(at, each) for at, each in enumerate(results) if isinstance(each, Refusal)]
        at, first = refused[0]
        super().__init__(f"{len(refused)} of {len(results)} were refused; number {at}: {first}")
        self.results = results
        """One for each submission, in order."""


class Connection:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.user: str = client.get("/v1/me")["user"]

    def submit(
        self,
        command: Command = "",
        *,
        script: Path | None = None,
        arguments: Sequence[str] = (),
        **options: Unpack[JobOptions],
    ) -> Job:
        """Returns once the job is in the log."""
        made = Submission(command, script=script, arguments=arguments, **options)
        request_id = made.request_id or _new_id()
        (reply,) = self._send([made.request | {"request_id": request_id}], request_id)
        if isinstance(result := self._result(made, reply), Refusal):
            raise result
        return result

    def submit_many(
        self, submissions: Iterable[Submission | str], *, request_id: str | None = None
    ) -> list[Job]:
        """In few calls. Under the same `request_id`, a repeat submits only what is missing."""
        if isinstance(submissions, str):
            raise TypeError("submit_many takes several commands; for one, use submit")
        made = [Submission(each) if isinstance(each, str) else each for each in submissions]
        request_id = request_id or _new_id()
        requests = [
            each.request | {"request_id": each.request_id or f"{request_id}/{at}"}
            for at, each in enumerate(made)
        ]
        results = list(map(self._result, made, self._send(requests, request_id)))
        jobs = [each for each in results if isinstance(each, Job)]
        if len(jobs) < len(results):
            raise BatchRefused(results)
        return jobs

    def run(self, workflow: Workflow | Path, *, request_id: str | None = None) -> WorkflowRun:
        """Submits a workflow, or a workflow's file: all of it or nothing."""
        graph = workflow if isinstance(workflow, Workflow) else read_workflow(os.fspath(workflow))
        request_id = request_id or _new_id()
        (reply,) = self._send([graph.request() | {"request_id": request_id}], request_id)
        if "error" in reply:
            raise graph.explain(Refusal(reply["error"], reply.get("field", "")))
        return WorkflowRun(self._client, reply["workflow_id"], tuple(reply.get("warnings", ())))

    def notify(self, signal: str) -> None:
        """Lets the jobs go that depend on `signal:NAME`."""
        self._client.send("Notify", name=signal, outcome="ready")

    def job(self, id: int | str) -> Job:
        """Raises NotFound unless it exists."""
        self._client.about(str(id), "?brief")
        return Job(self._client, str(id))

    def jobs(
        self, *, user: str | None = None, states: Iterable[JobState | str] = (), ended: bool = False
    ) -> list[JobInfo]:
        """Those in `states`; or else the pending and running ones, and with `ended` all."""
        wanted = [each.upper() for each in _listed(states)]
        ended = ended or not {JobState.PENDING, JobState.RUNNING}.issuperset(wanted)
        query = urlencode({"all": int(ended), "user": user or "", "state": ",".join(wanted)})
        return msgspec.convert(self._client.get(f"/v1/jobs?{query}"), list[JobInfo])

    def workflow(self, id: int) -> WorkflowRun:
        """Raises NotFound unless it exists."""
        return WorkflowRun(self._client, self._client.get(f"/v1/workflows/{int(id)}")["id"])

    def workflows(self) -> list[WorkflowInfo]:
        return msgspec.convert(self._client.get("/v1/workflows"), list[WorkflowInfo])

    def wait(self, jobs: Iterable[Job], timeout: float | None = None) -> list[JobInfo]:
        """Until they have all ended. The answers are in the order of the jobs."""
        return wait_for(self._client, [job.id for job in jobs], timeout)

    def as_completed(self, jobs: Iterable[Job], timeout: float | None = None) -> Iterator[JobInfo]:
        """Each of them, as it ends."""
        until, waiting = deadline_after(timeout), defaultdict[int, set[str]](set)
        query = f"type={JobCompleted.__name__},{JobStopped.__name__}"
        pages = self._client.event_pages(query, None, True, until)
        next(pages)  # From here on no end is missed.
        due = list(dict.fromkeys(job.id for job in jobs))
        while True:
            for job_id in due:
                found = self._client.patiently(f"/v1/jobs/{job_id}?brief", until=until)
                whole = int(found["id"].partition("_")[0])
                waiting[whole].add(job_id)
                if found["ended"]:
                    waiting[whole].remove(job_id)
                    if not waiting[whole]:
                        del waiting[whole]
                    yield msgspec.convert(found, JobInfo)
            if not waiting:
                return
            if time.monotonic() >= until:
                raise TimeoutError(f"job {min(waiting)} has not ended within {timeout:g} s")
            touched = dict.fromkeys(event["job_id"] for event in next(pages)["events"])
            due = [job_id for whole in touched for job_id in sorted(waiting.get(whole, ()))]

    @overload
    def events(
        self,
        *,
        after: int | None = ...,
        follow: bool = ...,
        jobs: Iterable[Job | int] | None = ...,
        users: Iterable[str] | None = ...,
        nodes: Iterable[str] | None = ...,
    ) -> Iterator[Event]: ...

    @overload
    def events(
        self,
        *types: type[E],
        after: int | None = ...,
        follow: bool = ...,
        jobs: Iterable[Job | int] | None = ...,
        users: Iterable[str] | None = ...,
        nodes: Iterable[str] | None = ...,
    ) -> Iterator[E]: ...

    def events(
        self,
        *types: type[Event],
        after: int | None = 0,
        follow: bool = False,
        jobs: Iterable[Job | int] | None = None,
        users: Iterable[str] | None = None,
        nodes: Iterable[str] | None = None,
    ) -> Iterator[Event]:
        """Those after the event of that `seq`; with None, those after this call."""
        if not all(isinstance(each, type) for each in types):
            raise TypeError("events takes classes from rota.events.types, such as JobCompleted")
        kinds = [name for name, each in _EVENT_TYPES.items() if issubclass(each, types)]
        ids = None if jobs is None else [str(getattr(job, "id", job)) for job in jobs]
        given = {"type": kinds if types else None, "job": ids, "user": users, "node": nodes}
        filters = {name: _listed(each) for name, each in given.items() if each is not None}
        if not all(filters.values()):  # To the gateway an empty filter would mean everything.
            return iter(())
        if after is None:
            after = self._client.get("/v1/events?new")["next"]
        return (
            msgspec.convert(event, _EVENT_TYPES[event["type"]])
            for page in self._client.event_pages(urlencode(filters, doseq=True), after, follow)
            for event in page["events"]
        )

    def _send(self, requests: list[dict[str, Any]], request_id: str) -> list[dict[str, Any]]:
        replies: list[dict[str, Any]] = []
        try:
            for batch in _batches(requests):
                replies += self._client.send_all(batch)
        except Unavailable as error:
            if isinstance(error, NotRunning) and not replies:
                raise
            advice = f"Repeat with request_id={request_id!r} to have it exactly once."
            raise Unavailable(f"{error}\nIt may or may not be queued. {advice}") from error
        return replies

    def _result(self, made: Submission, reply: dict[str, Any]) -> Job | Refusal:
        if "error" in reply:
            return Refusal(reply["error"], reply.get("field", ""))
        warnings = (*made.warnings, *reply.get("warnings", ()))
        return Job(self._client, str(reply["job_id"]), warnings)


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _new_id() -> str:
    return os.urandom(12).hex()


def _batches(requests: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    batch, size = list[dict[str, Any]](), 0
    for request in requests:
        batch.append(request)
        size += len(json.dumps(request)) if len(requests) > 1 else 0
        if len(batch) == REQUESTS_PER_CALL or size > MAX_CALL_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
