"""kafka-python's client, made to tell why a connection failed and to give up on a handshake."""

from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector


class _Manager(KafkaConnectionManager):  # type: ignore[misc]
    last_failure: BaseException | None = None
    """The stock one only logs it, and reports a wrong password as a timeout."""

    async def _connect(self, node: Any, conn: Any, *, timeout_at: float, **options: Any) -> None:
        def give_up() -> None:
            if conn.initializing:
                conn.close(errors.RequestTimedOutError("no answer to a new connection"))

        conn.close_future.add_errback(self._note_failure)
        # Its own timeout leaves out the TLS handshake, which a vanished broker never ends.
        self._net.call_at(timeout_at, give_up)
        await super()._connect(node, conn, timeout_at=timeout_at, **options)

    async def _build_transport(self, node: Any, timeout_at: float) -> Any:
        transport = await super()._build_transport(node, timeout_at)
        receive, write = transport._sock_recv, transport.write

        def receive_last_words_too() -> tuple[bytes, Any]:
            """A broker says why and hangs up. Read at one go, the why would be dropped."""
            received, error = receive()
            return received, None if received else error

        transport._sock_recv = receive_last_words_too
        # Or TLS copies the rest of a large request after every 16 KiB.
        transport.write = lambda content: write(memoryview(content))
        return transport

    def _note_failure(self, error: BaseException) -> None:
        # The last attempt of a bootstrap is cut short, which says nothing about the broker.
        if not isinstance(error, errors.RequestTimedOutError | errors.KafkaTimeoutError):
            self.last_failure = error


class Driver(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **settings: Any) -> None:
        selector = NetworkSelector(**settings)
        super().__init__(selector, _Manager(selector, **settings))

    def take_failure(self) -> BaseException | None:
        """Why a connection last ended, if one has since the previous call."""
        failure: BaseException | None = self._manager.last_failure
        self._manager.last_failure = None
        return failure
