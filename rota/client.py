"""Talks to the local gateway. It imports little, because people call commands in loops."""

import json
import os
import time
from collections.abc import Callable

from rota import sockets
from rota.errors import Refusal, RotaError, Unavailable
from rota.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

REQUESTS_PER_CALL = 1000
RETRY_FOR_S = 20
ANSWER_TIMEOUT_S = 300


class NotRunning(Unavailable):
    """The request reached nobody."""


class Client:
    def __init__(self, home: Home | None = None, retry_for_s: float = RETRY_FOR_S) -> None:
        self.home = home or Home()
        self._retry_for_s = retry_for_s

    def get(self, path: str) -> "Any":
        return self._call("GET", path, None)

    def about(self, job: str, question: str = "") -> "Any":
        if not job or job.strip("0123456789_[]-,:%"):
            raise Refusal(f"invalid job id {job[:80]!r}: write it like 7, 7_3 or 7_[0-3]")
        return self.get(
            f"/v1/jobs/{''.join(f'%{byte:02x}' for byte in os.fsencode(job))}{question}"
        )

    def send_all(self, requests: "list[Json]") -> "list[Json]":
        """One reply for each. A refused request has an `error`, and does not stop the others."""
        replies = []
        for at in range(0, len(requests), REQUESTS_PER_CALL):
            batch = [
                {"request_id": os.urandom(12).hex(), **request}
                for request in requests[at : at + REQUESTS_PER_CALL]
            ]
            replies += self._call("POST", "/v1/requests", batch)
        return replies

    def send(self, kind: str, **fields: object) -> "Json":
        (reply,) = self.send_all([{"type": kind, **fields}])
        if "error" in reply:
            raise Refusal(reply["error"], reply.get("field", ""))
        return reply

    def wait(
        self, jobs: list[str], on_waiting: Callable[[str], None] | None = None
    ) -> "list[Json]":
        """Until they have all ended, through any outage short of `rota down`.

        `on_waiting` is given the first that has not, after a second and then now and again.
        """
        ended: list[Json] = []
        path = "/v1/wait?briefly" if on_waiting else "/v1/wait"
        while len(ended) < len(jobs):
            try:
                ended += self._call("POST", path, jobs[len(ended) :])
                path = "/v1/wait"
                if on_waiting and len(ended) < len(jobs):
                    on_waiting(jobs[len(ended)])
            except Unavailable:
                if not self._is_running():
                    raise
                time.sleep(1)
        return ended

    def _is_running(self) -> bool:
        return bool(self.home.pid_of("supervisor") or self.home.pid_of("gateway"))

    def _call(self, method: str, path: str, body: object) -> "Any":
        content = b"" if body is None else json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.0\r\nContent-Length: {len(content)}\r\n\r\n".encode()
        deadline, may_have_arrived = None, False
        while True:
            try:
                status, answer = self._exchange(head + content)
                break
            except PermissionError as error:
                raise RotaError(f"the cluster in {self.home.path} is another user's") from error
            except (OSError, ValueError, IndexError) as error:
                deadline = deadline or time.monotonic() + self._retry_for_s
                may_have_arrived |= not isinstance(
                    error, FileNotFoundError | ConnectionRefusedError
                )
                if not self._is_running():
                    problem = f"no cluster is running in {self.home.path}; start one with `rota up`"
                    raise (Unavailable if may_have_arrived else NotRunning)(problem) from error
                if time.monotonic() > deadline:
                    problem = f"the gateway does not answer; see {self.home.log_file}"
                    raise Unavailable(problem) from error
                time.sleep(0.02)
        if status != 200:
            raise (Unavailable if status == 503 else Refusal)(answer["error"])
        return answer

    def _exchange(self, request: bytes) -> "tuple[int, Any]":
        """In HTTP/1.0 the answer simply ends with the connection."""
        with sockets.connect(self.home.gateway_socket, ANSWER_TIMEOUT_S) as connection:
            connection.sendall(request)
            response = b"".join(iter(lambda: connection.recv(2**20), b""))
        head, _, body = response.partition(b"\r\n\r\n")
        status = int(head.split(maxsplit=2)[1])
        if b"application/json" not in head:
            raise RotaError(f"the gateway failed with status {status}; see {self.home.log_file}")
        return status, json.loads(body)
