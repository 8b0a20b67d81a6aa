"""A handle on a job, and what is known of one at a moment."""

import math
import time
from base64 import b64decode
from datetime import datetime
from typing import Any, Literal, Self
from urllib.parse import quote

import msgspec

from rota.client import Client, held_for_s
from rota.errors import RotaError
from rota.events.model import JobState
from rota.units import parse_signal


class JobInfo(msgspec.Struct, frozen=True, kw_only=True):
    """As `rota show --json` has it. An array is summed up."""

    id: str
    name: str
    user: str
    account: str
    partition: str
    qos: str
    state: JobState
    submitted: datetime
    tasks: int
    reason: str | None
    error: str | None
    exit_code: int | None
    """128 plus the signal, if one killed the script. None until it ends, or if it never ran."""
    signal: int | None
    attempt: int | None
    nodes: str | None
    cpus: int | None
    memory_mib: int | None
    gpus: int | None
    time_limit_s: int | None
    expected_start: datetime | None
    started: datetime | None
    ended: datetime | None
    cpu_time_s: float | None
    peak_memory_mib: int | None
    stdout: str | None
    stderr: str | None

    def check(self) -> Self:
        """Raises JobFailed unless it is COMPLETED."""
        if self.state is not JobState.COMPLETED:
            raise JobFailed(self)
        return self


class JobFailed(RotaError):
    def __init__(self, info: JobInfo) -> None:
        super().__init__(info)
        self.info = info

    def __str__(self) -> str:
        info = self.info
        cause = info.error or (info.exit_code and f"exit code {info.exit_code}") or info.reason
        return f"job {info.id} is {info.state}" + f": {cause}" * bool(cause)


class Job:
    def __init__(self, client: Client, id: str, warnings: tuple[str, ...] = ()) -> None:
        self._client, self.id = client, id
        self.warnings = warnings
        """From its submission."""

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def task(self, index: int) -> "Job":
        """Of an array."""
        return Job(self._client, f"{self.id}_{index}")

    def info(self) -> JobInfo:
        return msgspec.convert(self._client.about(self.id), JobInfo)

    def wait(self, timeout: float | None = None) -> JobInfo:
        """Until it has ended. TimeoutError after so many seconds leaves the job as it is."""
        return wait_for(self._client, [self.id], timeout)[0]

    def output(self, stream: Literal["stdout", "stderr"] = "stdout") -> str:
        """What its file holds now, read on its node."""
        content, size = bytearray(), math.inf
        while len(content) < size:
            part = self._client.about(
                self.id, f"/output?stream={quote(stream)}&offset={len(content)}"
            )
            content += b64decode(part["data"])
            size = min(size, part["size"]) if part["data"] else 0
        return content.decode(errors="replace")

    def cancel(self) -> None:
        self._client.send("Cancel", job=self.id)

    def hold(self) -> None:
        self._client.send("Hold", job=self.id)

    def release(self) -> None:
        self._client.send("Release", job=self.id)

    def requeue(self) -> None:
        self._client.send("Requeue", job=self.id)

    def signal(self, signal: int | str) -> None:
        number = parse_signal(signal) if isinstance(signal, str) else int(signal)
        self._client.send("SendSignal", job=self.id, signal=number)


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def wait_for(client: Client, ids: list[str], timeout: float | None) -> list[JobInfo]:
    until, ended = deadline_after(timeout), list[Any]()
    while len(ended) < len(ids):
        ended += client.patiently(f"/v1/wait?wait_s={held_for_s(until)}", ids[len(ended) :], until)
        if len(ended) < len(ids) and time.monotonic() >= until:
            raise TimeoutError(f"job {ids[len(ended)]} has not ended within {timeout:g} s")
    return msgspec.convert(ended, list[JobInfo])
