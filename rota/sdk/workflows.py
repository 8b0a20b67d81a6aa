"""A handle on a workflow that has been submitted."""

import time
from datetime import datetime

import msgspec

from rota.client import Client, held_for_s
from rota.sdk.jobs import Job, deadline_after


class WorkflowInfo(msgspec.Struct, frozen=True, kw_only=True):
    id: int
    name: str
    user: str
    state: str
    submitted: datetime
    ended: datetime | None
    jobs: int
    counts: dict[str, int]
    """Of its jobs, by state."""


class StageInfo(msgspec.Struct, frozen=True, kw_only=True):
    """One job of a workflow."""

    name: str
    state: str
    after: list[str]
    job: str | None
    """The id under which it last entered the queue."""


class WorkflowRun:
    def __init__(self, client: Client, id: int, warnings: tuple[str, ...] = ()) -> None:
        self._client, self.id, self.warnings = client, id, warnings

    def __repr__(self) -> str:
        return f"<WorkflowRun {self.id}>"

    def info(self) -> WorkflowInfo:
        return msgspec.convert(self._client.get(f"/v1/workflows/{self.id}"), WorkflowInfo)

    def stages(self) -> dict[str, StageInfo]:
        """By name."""
        found = msgspec.convert(self._client.get(f"/v1/workflows/{self.id}/jobs"), list[StageInfo])
        return {each.name: each for each in found}

    def job(self, name: str) -> Job | None:
        """None until it has entered the queue."""
        job_id = self.stages()[name].job
        return Job(self._client, job_id) if job_id else None

    def wait(self, timeout: float | None = None) -> WorkflowInfo:
        until = deadline_after(timeout)
        while True:
            path = f"/v1/workflows/{self.id}/end?wait_s={held_for_s(until)}"
            info = msgspec.convert(self._client.patiently(path, until=until), WorkflowInfo)
            if info.ended:
                return info
            if time.monotonic() >= until:
                raise TimeoutError(f"workflow {self.id} has not ended within {timeout:g} s")

    def cancel(self) -> None:
        self._client.send("CancelWorkflow", workflow_id=self.id)

    def resume(self) -> None:
        """Runs again what failed or never ran."""
        self._client.send("ResumeWorkflow", workflow_id=self.id)
