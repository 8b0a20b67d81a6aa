"""Talks to a gateway. It imports little, because people call commands in loops."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator

from rota import sockets
from rota.errors import Forbidden, NotFound, Refusal, RotaError, Unavailable
from rota.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

REQUESTS_PER_CALL = 1000
RETRY_FOR_S = 20
CONNECT_TIMEOUT_S = 5
ANSWER_TIMEOUT_S = 300
LONG_POLL_S = 20

_NO_GATEWAY = 502
"""From a node's agent, which has passed nothing on."""
_ERRORS = {503: Unavailable, 403: Forbidden, 404: NotFound}
_NEVER = float("inf")
_NOT_CONNECTED = (FileNotFoundError, ConnectionRefusedError, socket.gaierror)


class NotRunning(Unavailable):
    """The request reached nobody."""


def held_for_s(until: float) -> float:
    """How long a gateway may hold an answer back."""
    return round(max(0, min(LONG_POLL_S, until - time.monotonic())), 3)


class Remote:
    """A gateway on another machine."""

    def __init__(self, address: str, token: str) -> None:
        from rota import tokens

        if not token:
            raise RotaError("ROTA_ADDRESS is set, so ROTA_TOKEN must be too; see `rota token`")
        self.address, self.token = address, token.strip()
        tokens.pin_of(self.token)

    def connect(self) -> socket.socket:
        from rota import tokens

        plain = socket.create_connection(sockets.parse_address(self.address), CONNECT_TIMEOUT_S)
        connection = tokens.client_context().wrap_socket(plain)
        tokens.check_server(connection, self.token, self.address)
        sockets.keep_alive(connection)
        connection.settimeout(ANSWER_TIMEOUT_S)
        return connection


class Client:
    def __init__(
        self,
        home: Home | None = None,
        retry_for_s: float = RETRY_FOR_S,
        remote: Remote | None = None,
    ) -> None:
        address = "" if home or remote else os.environ.get("ROTA_ADDRESS")
        self.remote = Remote(address, os.environ.get("ROTA_TOKEN", "")) if address else remote
        self.home = home or Home()
        self._retry_for_s = retry_for_s

    def get(self, path: str) -> "Any":
        return self._call("GET", path, None)

    def event_pages(
        self, query: str, after: int | None, follow: bool, until: float = _NEVER
    ) -> "Iterator[Json]":
        """From the log's end if `after` is None. Following outlasts any outage but `rota down`."""
        while True:
            position = "new" if after is None else f"after={after}"
            wait_s = held_for_s(until) if follow and after is not None else 0
            path = f"/v1/events?{position}&wait_s={wait_s}&{query}".removesuffix("&")
            page = self.patiently(path, until=until) if follow else self.get(path)
            yield page
            if page["caught_up"] and not follow:
                return
            after = page["next"]

    def patiently(self, path: str, body: object = None, until: float = _NEVER) -> "Any":
        """Asks through any outage short of `rota down`, up to a moment of the monotonic clock."""
        while True:
            try:
                return self._call("GET" if body is None else "POST", path, body)
            except Unavailable:
                if not self._is_running() or time.monotonic() > until:
                    raise
                time.sleep(1)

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
        path = "/v1/wait?wait_s=1" if on_waiting else "/v1/wait"
        while len(ended) < len(jobs):
            ended += self.patiently(path, jobs[len(ended) :])
            path = "/v1/wait"
            if on_waiting and len(ended) < len(jobs):
                on_waiting(jobs[len(ended)])
        return ended

    def wait_briefly(self, job: str) -> None:
        self._call("POST", "/v1/wait?wait_s=1", [job])

    def _is_running(self) -> bool:
        """Or may be. Other users cannot see the roles, only that `rota down` took the socket."""
        home = self.home
        if self.remote or not home.is_mine:
            return bool(self.remote) or os.path.exists(home.gateway_socket)
        roles = ["agent"] if os.path.exists(home.membership) else ["supervisor", "gateway"]
        return any(map(home.pid_of, roles))

    def _call(self, method: str, path: str, body: object) -> "Any":
        content = b"" if body is None else json.dumps(body).encode()
        bearer = f"Authorization: Bearer {self.remote.token}\r\n" if self.remote else ""
        head = f"{method} {path} HTTP/1.0\r\n{bearer}Content-Length: {len(content)}\r\n\r\n"
        deadline, may_have_arrived = None, False
        while True:
            try:
                status, answer = self._exchange(head.encode() + content)
                if status != _NO_GATEWAY:
                    break
                problem = answer["error"]
            except (OSError, ValueError, IndexError) as error:
                if isinstance(error, PermissionError) and not self.remote:
                    raise RotaError(f"the cluster in {self.home.path} is another user's") from error
                may_have_arrived |= not isinstance(error, _NOT_CONNECTED)
                problem = self._why_not(error)
                if not self._is_running() or isinstance(error, socket.gaierror):
                    raise (Unavailable if may_have_arrived else NotRunning)(problem) from error
            deadline = deadline or time.monotonic() + self._retry_for_s
            if time.monotonic() > deadline:
                raise (Unavailable if may_have_arrived else NotRunning)(problem)
            time.sleep(0.2 if self.remote else 0.02)
        if status != 200:
            raise _ERRORS.get(status, Refusal)(answer["error"])
        return answer

    def _why_not(self, error: Exception) -> str:
        if self.remote:
            cause = getattr(error, "strerror", None) or "no answer"
            return f"cannot reach a gateway at {self.remote.address}: {cause}"
        if self._is_running():
            return f"the gateway does not answer; see {self.home.log_file}"
        is_anothers = os.path.isdir(self.home.path) and not os.access(self.home.path, os.W_OK)
        advice = "; start one with `rota up`"
        if is_anothers or os.path.exists(self.home.membership):
            advice = ", nor the agent of one; an administrator has to start it"
        return f"no cluster is running in {self.home.path}{advice}"

    def _exchange(self, request: bytes) -> "tuple[int, Any]":
        """In HTTP/1.0 the answer simply ends with the connection."""
        remote, path = self.remote, self.home.gateway_socket
        with remote.connect() if remote else sockets.connect(path, ANSWER_TIMEOUT_S) as connection:
            connection.sendall(request)
            response = b"".join(iter(lambda: connection.recv(2**20), b""))
        head, _, body = response.partition(b"\r\n\r\n")
        status = int(head.split(maxsplit=2)[1])
        if b"application/json" not in head:
            if status == 400:
                raise Refusal("the request is too long: its URL may have 8 KiB")
            raise RotaError(f"the gateway failed with status {status}; see {self.home.log_file}")
        return status, json.loads(body)
