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
                conn.close(errors.KafkaConnectionError("no answer to a new connection"))

        conn.close_future.add_errback(lambda error: setattr(self, "last_failure", error))
        # Its own timeout leaves out the TLS handshake, which a vanished broker never ends.
        self._net.call_at(timeout_at, give_up)
        await super()._connect(node, conn, timeout_at=timeout_at, **options)


class Driver(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **settings: Any) -> None:
        selector = NetworkSelector(**settings)
        super().__init__(selector, _Manager(selector, **settings))

    def take_failure(self) -> BaseException | None:
        """Why a connection last ended, if one has since the previous call."""
        failure: BaseException | None = self._manager.last_failure
        self._manager.last_failure = None
        return failure
