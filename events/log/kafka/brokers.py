"""Requests to Kafka's brokers: routed, retried, and always bounded in time.

This uses kafka-python's connections and protocol classes on the calling thread. Its consumer
would queue every seek and offset query behind a waiting prefetch, and it hides from a static
group member that another has taken its name.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from kafka import errors
from kafka.protocol.metadata import CoordinatorType, FindCoordinatorRequest, MetadataRequest

from rota.events.log import LogError
from rota.events.log.kafka.connection import Connection
from rota.events.log.kafka.driver import Driver

# No attempt starts after PATIENCE_S and none outlasts REQUEST_TIMEOUT_S: an outage shows in 9 s.
PATIENCE_S = 5.0
REQUEST_TIMEOUT_S = 4.0
MAX_BACKOFF_S = 0.25

PASSING_ERRORS = (errors.RetriableError, errors.KafkaTimeoutError, errors.UnknownBrokerIdError)

T = TypeVar("T")


class Unreachable(LogError):
    """Every attempt failed in a way that may pass."""


def check(error_code: int, detail: str | None = None) -> None:
    if error_code:
        error = errors.for_code(error_code)
        raise error(detail) if detail else error()


class Brokers:
    """One thread at a time may use it. Setting `interrupt` ends a wait with `Unreachable`."""

    def __init__(self, connection: Connection, interrupt: threading.Event | None = None) -> None:
        self._connection = connection
        self._interrupt = interrupt or threading.Event()
        self._start_driver()
        self._failure: BaseException | None = None
        self._topics: dict[str, Any] = {}
        self._coordinators: dict[tuple[int, str], int] = {}

    def retry(self, attempt: Callable[[], T], patience_s: float = PATIENCE_S) -> T:
        """The result of the first attempt that works. The driver's errors end here."""
        deadline = time.monotonic() + patience_s
        backoff_s, self._failure = 0.002, None
        while True:
            try:
                return attempt()
            except errors.KafkaError as error:
                self._topics.clear()  # Or a denial would outlast its cause.
                self._coordinators.clear()
                if refusal := self._connection.refusal(error):
                    raise refusal from error
                if not isinstance(error, PASSING_ERRORS):
                    raise LogError(f"{self._connection} failed: {error}") from error
                if self._interrupt.wait(backoff_s) or time.monotonic() >= deadline:
                    reason = str(error)
                    if self._failure and not self._manager.bootstrapped:
                        reason = self._connection.first_contact_failure(self._failure)
                    raise Unreachable(f"{self._connection} is unavailable: {reason}") from error
                backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)

    def send(self, request: Any, node: int | None = None, wait_s: float = 0) -> Any:
        """One attempt, at any broker by default. The broker may hold it for `wait_s`."""
        if not self._manager.bootstrapped:
            self._wait(self._manager.bootstrap_async(REQUEST_TIMEOUT_S * 1000), REQUEST_TIMEOUT_S)
        timeout_s = wait_s + REQUEST_TIMEOUT_S
        return self._wait(self._manager.send(request, node, timeout_s * 1000), timeout_s)

    def metadata(self, topics: list[str]) -> Any:
        response = self.send(
            MetadataRequest(
                topics=[MetadataRequest.MetadataRequestTopic(name=name) for name in topics],
                allow_auto_topic_creation=False,
                min_version=10,
            )
        )
        # For the brokers' addresses.
        self._client.cluster.update_metadata(response)
        return response

    def topic(self, name: str, refresh: bool = False) -> Any:
        if refresh or name not in self._topics:
            (self._topics[name],) = self.metadata([name]).topics
        return self._topics[name]

    def coordinator(self, kind: CoordinatorType, key: str) -> int:
        if (kind, key) not in self._coordinators:
            request = FindCoordinatorRequest(key_type=kind, coordinator_keys=[key], min_version=4)
            (found,) = self.send(request).coordinators
            check(found.error_code, found.error_message)
            self.metadata([])
            self._coordinators[kind, key] = found.node_id
        return self._coordinators[kind, key]

    def close(self) -> None:
        self._client.close()

    def _start_driver(self) -> None:
        self._client = Driver(
            **self._connection.driver_settings(),
            request_timeout_ms=REQUEST_TIMEOUT_S * 1000,
            socket_connection_setup_timeout_ms=REQUEST_TIMEOUT_S * 1000,
            socket_connection_setup_timeout_max_ms=REQUEST_TIMEOUT_S * 1000,
        )
        self._manager = self._client._manager

    def _wait(self, future: Any, timeout_s: float) -> Any:
        deadline = time.monotonic() + timeout_s
        while not future.is_done:
            if self._interrupt.is_set() or time.monotonic() > deadline:
                raise errors.KafkaTimeoutError(f"no answer in {timeout_s:.0f} s")
            self._client.poll(timeout_ms=200, future=future)
            if failure := self._client.take_failure():
                self._failure = failure
                # A bootstrap tries on until its time is up, whatever the reason.
                if not self._manager.bootstrapped and self._connection.refusal(failure):
                    self._client.close()
                    self._start_driver()
                    raise failure
        if future.failed():
            raise future.exception
        return future.value


class BrokersPool:
    """Lends connections, so that no thread waits out another's timeout."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._idle: list[Brokers] = []
        self._closed = False

    @contextmanager
    def borrow(self) -> Iterator[Brokers]:
        try:
            brokers = self._idle.pop()
        except IndexError:
            brokers = Brokers(self._connection)
        try:
            yield brokers
        finally:
            self._idle.append(brokers)
            if self._closed:
                self.close()

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
