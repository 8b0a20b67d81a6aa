"""Follows the jobs of other clusters that ours wait for.

The other cluster's gateway settles each term from its own events, and answers as soon as one is
decided. So there is no position to keep, and a job that ended long ago is no special case.
"""

import asyncio
import http.client
import socket
from contextlib import closing
from functools import partial

import msgspec

from rota import sockets, tokens
from rota.engine.controller.intake import Commit
from rota.engine.core import Core
from rota.engine.tasks import in_thread
from rota.errors import RotaError
from rota.events.log import Log
from rota.events.model import Remote

TERMS_PER_CALL = 1000
LOOK_EVERY_S = 0.5
BETWEEN_CALLS_S = 0.05
RETRY_S = 2
TIMEOUT_S = 5
MAX_ANSWER_BYTES = 2**20


async def follow_remotes(core: Core, log: Log, commit: Commit) -> None:
    followers: dict[Remote, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            wanted = set(core.state.remotes.values())
            for remote in followers.keys() - wanted:
                followers.pop(remote).cancel()
                core.problems.pop(f"remote {remote.name}", None)
            for remote in wanted - followers.keys():
                followers[remote] = group.create_task(_follow(core, log, commit, remote))
            await asyncio.sleep(LOOK_EVERY_S)


async def _follow(core: Core, log: Log, commit: Commit, remote: Remote) -> None:
    await commit(lambda: None)  # Its token can be read only once it is durable.
    subject, token = f"remote {remote.name}", b""
    while True:
        terms = core.awaited_from(remote.name)
        try:
            if terms and not token:
                payloads = await asyncio.to_thread(log.read_payloads, [remote.payload_id])
                token = payloads.get(remote.payload_id, b"")
            for at in range(0, len(terms), TERMS_PER_CALL):
                some = terms[at : at + TERMS_PER_CALL]
                if verdicts := await in_thread(ask, remote.address, token.decode(), some):
                    await commit(partial(core.hear_from, remote.name, verdicts))
            core.problems.pop(subject, None)
            await asyncio.sleep(BETWEEN_CALLS_S if terms else LOOK_EVERY_S)
        except (RotaError, OSError, ValueError, http.client.HTTPException) as error:
            core.problems[subject] = f"the jobs that depend on cluster {remote.name} wait: {error}"
            await asyncio.sleep(RETRY_S)


def ask(address: str, token: str, terms: list[str]) -> dict[str, bool]:
    """Blocks for about a second, unless one of the terms is decided."""
    host, port = sockets.parse_address(address)
    with closing(http.client.HTTPConnection(host, port)) as connection:
        plain = socket.create_connection((host, port), TIMEOUT_S)
        connection.sock = secured = tokens.client_context().wrap_socket(plain)
        tokens.check_server(secured, token, address)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        connection.request("POST", "/v1/verdicts", msgspec.json.encode(terms), headers)
        response = connection.getresponse()
        body = response.read(MAX_ANSWER_BYTES)
    if response.status != 200:
        raise RotaError(f"it answers {response.status}: {body[:200].decode(errors='replace')}")
    return msgspec.json.decode(body, type=dict[str, bool])
