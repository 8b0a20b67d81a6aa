"""The gateway's part in webhooks and mail: it keeps the notifier running, and reports on it."""

import asyncio
import logging
import os
import subprocess
import sys
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from rota.engine import notifier
from rota.engine.access import Role, require, role_of
from rota.engine.net.identity import read_identity
from rota.engine.notifier.outbox import read_backlogs
from rota.engine.notifier.signing import as_secret, signing_key
from rota.errors import Unavailable
from rota.events.log import Log
from rota.gateway.reader import NotFound, Reader
from rota.home import Home
from rota.projections.state import Cluster

REVIEW_EVERY_S = 0.25
RESTART_AFTER_S = 1
WARN_AFTER_FAILURES = 3

logger = logging.getLogger(__name__)


class Backlog(Struct):
    """A receiver for which notices wait."""

    kind: Literal["site", "job", "mail"]
    owner: str
    """The name of the site's webhook, or the job's user."""
    address: str
    waiting: int
    since: datetime
    failures: int
    error: str | None


class SigningSecret(Struct):
    secret: str


async def keep_notifier(home: Home, reader: Reader) -> None:
    """Only beside the leading controller, so that several gateways do not each send it all."""

    def is_wanted() -> bool:
        state = reader.projected
        leads = state is not None and state.cluster.leader_address == home.controller_socket
        return state is not None and leads and notifier.is_needed(state.cluster.config)

    command = [sys.executable, "-P", "-m", notifier.__name__]
    environment = os.environ | {"ROTA_HOME": home.path}
    while True:
        while not is_wanted():
            await asyncio.sleep(REVIEW_EVERY_S)
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
            try:
                while is_wanted() and process.poll() is None:
                    await asyncio.sleep(REVIEW_EVERY_S)
            finally:
                process.kill()
        if is_wanted():
            logger.warning("the notifier ended with status %d; restarting it", process.returncode)
            await asyncio.sleep(RESTART_AFTER_S)


def backlogs(home: Home, cluster: Cluster, user: str) -> list[Backlog]:
    sees_all = role_of(cluster, user) is Role.ADMINISTRATOR
    urls = {each.name: each.url for each in cluster.config.webhooks}
    return [
        Backlog(
            kind,
            owner,
            urls.get(owner, "") if kind == "site" else address,
            waiting,
            datetime.fromtimestamp(since_s, UTC),
            failures,
            error,
        )
        for (kind, owner, address), waiting, since_s, failures, error in read_backlogs(home.outbox)
        if sees_all or (kind != "site" and owner == user)
    ]


def warnings(home: Home, cluster: Cluster) -> list[str]:
    """About what is the site's to mend: its own webhooks, and sendmail."""
    if not notifier.is_needed(cluster.config):
        return []
    failing = {
        "mail" if each.receiver.kind == "mail" else f"webhook {each.receiver.owner}"
        for each in read_backlogs(home.outbox)
        if each.failures >= WARN_AFTER_FAILURES and each.receiver.kind != "job"
    }
    return [f"{what} is not being delivered; see `rota notifications`" for what in sorted(failing)]


def secret(log: Log, cluster: Cluster, user: str, webhook: str) -> SigningSecret:
    if webhook:
        require(user, role_of(cluster, user), Role.ADMINISTRATOR, "see the secret of a webhook")
        if webhook not in (each.name for each in cluster.config.webhooks):
            raise NotFound(f"the configuration has no webhook {webhook[:80]!r}")
    if (identity := read_identity(log)) is None:
        raise Unavailable("no controller has led this cluster yet")
    subject = ("site", webhook) if webhook else ("job", user)
    version = cluster.config.notifications.secret_version
    return SigningSecret(as_secret(signing_key(identity, version, *subject)))
