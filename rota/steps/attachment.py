"""A caller's stream to the nodes of one step. It goes on where it was after any break."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from rota.client import Client
from rota.engine.agent.protocol import Key
from rota.engine.net.hello import MAX_HELLO_BYTES, Hello, Welcome, dial
from rota.engine.net.wire import Link
from rota.engine.streams import (
    MAX_WINDOW_BYTES,
    STOPPED,
    Absent,
    Attach,
    Command,
    Done,
    FromCaller,
    Hangup,
    Input,
    Kill,
    Output,
    Record,
    Seen,
    ToCaller,
    ToNode,
)
from rota.engine.tasks import in_thread, until_first
from rota.errors import Forbidden, RotaError, Unavailable

ALL_WINDOWS_BYTES = 16 * 2**20
FIRST_RETRY_S = 0.005
MAX_RETRY_S = 0.5
DOUBT_AFTER_S = 2
"""Of silence. It then asks whether the job still runs."""
MAX_DOUBT_S = 30


class _Peer:
    def __init__(self) -> None:
        self.seen = 0
        self.is_attached = self.is_done = self.has_command = False
        self.retry_s = FIRST_RETRY_S
        self.retry: asyncio.TimerHandle | None = None
        self.owed: dict[type, FromCaller] = {}


class Attachment:
    def __init__(
        self,
        client: Client,
        job: str,
        key: Key,
        number: int,
        nodes: list[str],
        command: Command | None,
        on_records: Callable[[str, list[Record]], None],
    ) -> None:
        self._client, self._job, self._key, self._number = client, job, key, number
        self._command, self._on_records = command, on_records
        self._peers = {node: _Peer() for node in nodes}
        self._open = len(nodes)
        self._window_bytes = max(2**14, min(MAX_WINDOW_BYTES, ALL_WINDOWS_BYTES // len(nodes)))
        self._link: Link | None = None
        self._input = Input(0, b"")
        self._input_awaited: set[str] = set()
        self._input_taken = asyncio.Event()
        self._heard_at = time.monotonic()

    async def follow(self) -> None:
        """Until every node is done. Raises RotaError if the job is over and some never said so."""
        await until_first(self._stay_connected(), self._watch_job())

    @property
    def is_whole(self) -> bool:
        return all(peer.is_attached or peer.is_done for peer in self._peers.values())

    def tell(self, message: FromCaller) -> None:
        """A node that is out of reach gets the latest of each kind when it is back."""
        for node, peer in self._peers.items():
            if peer.is_attached:
                self._send(node, message)
            if not peer.is_attached or not isinstance(message, Kill):
                peer.owed[type(message)] = message

    async def feed(self, data: bytes) -> None:
        """Returns when every node has passed it on."""
        self._input = Input(self._input.number + 1, data)
        self._input_awaited = {node for node, peer in self._peers.items() if not peer.is_done}
        self._input_taken.clear()
        for node in self._input_awaited:
            if self._peers[node].is_attached:
                self._send(node, self._input)
        await self._input_taken.wait()

    def _send(self, node: str, message: FromCaller) -> None:
        if self._link:
            self._link.send(ToNode(node, message))

    async def _connect(self) -> Link:
        remote = self._client.remote
        if remote:
            return await dial(remote.address, Hello(remote.token, "streams"))
        link = await Link.connect(self._client.home.streams_socket)
        if (welcome := await link.next(Welcome, MAX_HELLO_BYTES)) is None:
            raise ConnectionResetError
        if welcome.refusal:
            raise Forbidden(welcome.refusal)
        return link

    async def _stay_connected(self) -> None:
        while True:
            try:
                link = self._link = await self._connect()
            except OSError:
                await asyncio.sleep(MAX_RETRY_S)
                continue
            for node in self._peers:
                self._attach(node)
            async for each in link.receive(ToCaller):
                self._hear(each.node, each.message)
                if not self._open:
                    link.send(ToNode(each.node, Hangup(for_good=True)))
                    link.writer.close()
                    return
            for peer in self._peers.values():
                peer.is_attached = False
            await asyncio.sleep(FIRST_RETRY_S)

    def _attach(self, node: str) -> None:
        peer = self._peers[node]
        if peer.retry:
            peer.retry.cancel()
        peer.retry = None
        if not peer.is_done:
            command = None if peer.has_command else self._command
            self._send(
                node, Attach(self._key, self._number, command, peer.seen, self._window_bytes)
            )

    def _hear(self, node: str, message: object) -> None:
        peer = self._peers[node]
        if isinstance(message, Absent) and not peer.retry:
            peer.is_attached, peer.retry_s = False, min(2 * peer.retry_s, MAX_RETRY_S)
            peer.retry = asyncio.get_running_loop().call_later(peer.retry_s, self._attach, node)
        if not isinstance(message, Output) or peer.is_done:
            return
        self._heard_at = time.monotonic()
        if not peer.is_attached:
            peer.is_attached = peer.has_command = True
            for owed in peer.owed.values():
                self._send(node, owed)
            peer.owed.pop(Kill, None)
            if message.inputs_taken < self._input.number:
                self._send(node, self._input)
        if records := message.records[peer.seen - message.first :]:
            self._on_records(node, records)
            peer.seen += len(records)
            self._send(node, Seen(peer.seen))
            peer.is_done = isinstance(records[-1], Done)
            self._open -= peer.is_done
        if peer.is_done or message.inputs_taken >= self._input.number:
            self._input_awaited.discard(node)
            if not self._input_awaited:
                self._input_taken.set()

    async def _watch_job(self) -> None:
        """A node that is lost says nothing, so only the cluster can tell that the job is over."""
        doubt_s, was_over = DOUBT_AFTER_S, False
        while True:
            await asyncio.sleep(DOUBT_AFTER_S)
            if time.monotonic() - self._heard_at < (doubt_s if self.is_whole else DOUBT_AFTER_S):
                continue
            self._heard_at = time.monotonic()
            with suppress(Unavailable):
                job = await in_thread(self._client.about, self._job, "?brief")
                is_over = bool(job["ended"]) or job["attempt"] != self._key[2]
                if was_over:  # The last records have had their time to arrive.
                    cause = job["error"] or "its nodes are no longer its own"
                    raise RotaError(f"job {self._job} is {job['state']}: {cause}")
                was_over = is_over
                doubt_s = DOUBT_AFTER_S if is_over else min(2 * doubt_s, MAX_DOUBT_S)


def explain(client: Client, job: str, cause: str) -> str:
    """A node's last word, with what the cluster knows besides."""
    with suppress(RotaError):
        found = client.about(job, "?brief") if cause == STOPPED else {}
        if error := found.get("error") or (
            found.get("reason") == "Preempted" and "it was preempted"
        ):
            return f"{cause}: {error}"
    return cause
