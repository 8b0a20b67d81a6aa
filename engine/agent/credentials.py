"""Launch credentials: how the controller signs them, and what makes an agent refuse one."""

import hashlib
import hmac
from collections.abc import Iterator

import msgspec

from rota.engine.agent.protocol import Credential, Grant, Join, Key, Launch, Orders
from rota.events.model import SECOND_US

LIFETIME_US = 120 * SECOND_US

_encode = msgspec.msgpack.Encoder().encode


class Untrusted(Exception):
    """Nothing of these orders may be carried out."""


def _grants(orders: Orders) -> Iterator[tuple[Grant, bytes]]:
    """Each with the digest of its job's description, script and environment."""
    digests = {key: hashlib.sha256(_encode(brief)).digest() for key, brief in orders.briefs.items()}
    for grant in (*orders.launch, *orders.steps):
        yield grant, digests.get(grant.key[0], b"") if isinstance(grant, Launch) else b""


def _signature(key: bytes, epoch: int, grant: Grant, brief_digest: bytes) -> bytes:
    """Of a grant whose own signature is still empty."""
    return hmac.digest(key, _encode((epoch, brief_digest, grant)), "sha256")


class Signer:
    """For one link to one agent."""

    def __init__(self, key: bytes, join: Join, clock_us: int) -> None:
        self.key, self._session = key, join.session
        self._ahead_us = join.clock_us - clock_us
        self._serial = 0

    def sign(self, orders: Orders, clock_us: int) -> None:
        for grant, brief_digest in _grants(orders):
            self._serial += 1
            grant.credential = Credential(self._session, self._serial, clock_us + self._ahead_us)
            grant.credential.signature = _signature(self.key, orders.epoch, grant, brief_digest)


class Checker:
    def __init__(self, node: str, key: bytes) -> None:
        self._node, self.key = node, key
        self._session = b""
        self._epoch = self._serial = 0
        self._revoked_us: dict[Key, int] = {}

    def begin(self, session: bytes) -> None:
        if session != self._session:
            self._session, self._serial = session, 0

    def check(self, orders: Orders, clock_us: int) -> set[Key]:
        """Raises Untrusted. Returns the attempts whose credentials are genuine, but revoked."""
        if orders.epoch < self._epoch:
            raise Untrusted(f"epoch {orders.epoch} is older than epoch {self._epoch}")
        serial, issued_us = self._serial, {}
        for grant, brief_digest in _grants(orders):
            credential = self._genuine(grant, orders.epoch, brief_digest)
            if credential.session != self._session or credential.serial <= serial:
                raise Untrusted(f"the credential of job {grant.key[0]} is a replay")
            if clock_us - credential.issued_us > LIFETIME_US:
                raise Untrusted(f"the credential of job {grant.key[0]} has expired")
            serial, issued_us[grant.key] = credential.serial, credential.issued_us
        self._epoch, self._serial = orders.epoch, serial
        self._revoke([*orders.stop, *(key for key, _ in orders.stop_within_s)], clock_us)
        return {
            key
            for key, at_us in issued_us.items()
            if key in orders.stop or at_us <= self._revoked_us.get(key, -1)
        }

    def _genuine(self, grant: Grant, epoch: int, brief_digest: bytes) -> Credential:
        credential = grant.credential
        if credential and self.key and grant.share.node == self._node:
            given, credential.signature = credential.signature, b""
            expected = _signature(self.key, epoch, grant, brief_digest)
            credential.signature = given
            if hmac.compare_digest(given, expected):
                return credential
        raise Untrusted(f"the credential of job {grant.key[0]} is not signed for this launch")

    def _revoke(self, keys: list[Key], clock_us: int) -> None:
        revoked = self._revoked_us
        for key in keys:
            revoked.pop(key, None)
            revoked[key] = clock_us
        # What was issued before these has expired by now.
        while revoked and clock_us - revoked[oldest := next(iter(revoked))] > LIFETIME_US:
            del revoked[oldest]
