"""Elects one writer through a Kafka group. The election only picks; the transactional id fences.

Each member joins with the generation in which it last led, and the highest claim wins, so a
newcomer deposes nobody. Members are static: one that returns under its name resumes its place.
"""

import threading
from contextlib import closing, suppress
from typing import Any

from kafka import errors
from kafka.protocol.consumer import (
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    SyncGroupRequest,
)
from kafka.protocol.metadata import CoordinatorType

from rota.events.log import LogError
from rota.events.log.kafka.brokers import Brokers, Unreachable, check
from rota.events.log.kafka.connection import Connection

SESSION_TIMEOUT_S = 6  # The least that a broker allows by default.
# Longer than a session, so that a dead member has expired before the rest are counted.
REBALANCE_TIMEOUT_S = 10
# Also how long a standby takes to notice that the leader has left.
HEARTBEAT_INTERVAL_S = 0.2
RESIGN_TIMEOUT_S = 2.0

PROTOCOL = "rota-election"
LEAD = b"lead"


class Candidacy:
    """A member of the group, on a thread of its own. It ends for good once it has led and lost."""

    def __init__(self, connection: Connection, group: str, name: str) -> None:
        self._connection = connection
        self._group = group
        self._name = name
        self._member_id = ""
        self._generation: int | None = None  # None while it has to join.
        self._led_generation = -1
        self._settled = threading.Event()
        self._over = threading.Event()
        self._error: LogError | None = None
        self._thread = threading.Thread(target=self._run, name="rota-election", daemon=True)
        self._thread.start()

    def wait(self, give_up: threading.Event) -> bool:
        """Whether it was elected before `give_up` was set. Waits through outages."""
        while not give_up.is_set():
            if self._settled.wait(0.1):
                if not self.is_leading():
                    raise self._error or LogError("The election ended without a result")
                return True
        return False

    def is_leading(self) -> bool:
        return self._led_generation >= 0 and not self._over.is_set()

    def resign(self) -> None:
        self._over.set()
        self._thread.join(RESIGN_TIMEOUT_S)

    def _run(self) -> None:
        try:
            with closing(Brokers(self._connection, interrupt=self._over)) as brokers:
                while not self._over.is_set():
                    try:
                        brokers.retry(lambda: self._step(brokers))
                    except Unreachable:
                        # By now the others may have elected one of themselves.
                        if self.is_leading():
                            raise
        except LogError as error:
            self._error = error
        finally:
            self._over.set()
            self._settled.set()
        if self._error and not self._member_id:
            return  # Leaving by name alone could evict the candidate that took the name.
        # On a new connection, because the old one may be held by a pending join.
        with closing(Brokers(self._connection)) as brokers, suppress(LogError):
            brokers.retry(lambda: self._leave(brokers), patience_s=0)

    def _step(self, brokers: Brokers) -> None:
        try:
            if self._generation is None:
                self._join(brokers)
            else:
                request = HeartbeatRequest(generation_id=self._generation, **self._member())
                self._ask(brokers, request)
                self._over.wait(HEARTBEAT_INTERVAL_S)
        except (errors.RebalanceInProgressError, errors.IllegalGenerationError):
            self._generation = None
        except errors.UnknownMemberIdError:
            if self.is_leading():
                raise LogError("The leader's session expired") from None
            self._member_id, self._generation = "", None
        except errors.FencedInstanceIdError:
            raise LogError(f"Another candidate has taken the name {self._name}") from None

    def _join(self, brokers: Brokers) -> None:
        request = JoinGroupRequest(
            **self._member(),
            session_timeout_ms=SESSION_TIMEOUT_S * 1000,
            rebalance_timeout_ms=REBALANCE_TIMEOUT_S * 1000,
            protocol_type=PROTOCOL,
            protocols=[(PROTOCOL, b"%d" % self._led_generation)],
            max_version=7,
        )
        joined = self._ask(brokers, request, REBALANCE_TIMEOUT_S)
        self._member_id = joined.member_id
        # Kafka shows the members to one of them, which assigns for all.
        claims = {member.member_id: int(bytes(member.metadata)) for member in joined.members}
        winner = max(claims, key=lambda member: (claims[member], member), default=None)
        request = SyncGroupRequest(
            **self._member(),
            generation_id=joined.generation_id,
            protocol_type=PROTOCOL,
            protocol_name=PROTOCOL,
            assignments=[(member, LEAD if member == winner else b"") for member in claims],
        )
        assignment = self._ask(brokers, request, SESSION_TIMEOUT_S).assignment
        self._generation = joined.generation_id
        if assignment == LEAD:
            self._led_generation = joined.generation_id
            self._settled.set()
        elif self.is_leading():
            raise LogError("Another candidate was elected")

    def _leave(self, brokers: Brokers) -> None:
        member = LeaveGroupRequest.MemberIdentity(
            member_id=self._member_id, group_instance_id=self._name
        )
        self._ask(brokers, LeaveGroupRequest(group_id=self._group, members=[member], min_version=3))

    def _member(self) -> dict[str, str]:
        return {
            "group_id": self._group,
            "member_id": self._member_id,
            "group_instance_id": self._name,
        }

    def _ask(self, brokers: Brokers, request: Any, wait_s: float = 0) -> Any:
        node = brokers.coordinator(CoordinatorType.GROUP, self._group)
        response = brokers.send(request, node, wait_s)
        check(response.error_code, self._group)
        return response
