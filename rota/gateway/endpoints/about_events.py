"""Routes for consumers: the log as pages and as a stream, and the state of webhooks and mail."""

import math
import time
from collections.abc import AsyncIterator
from functools import partial
from hashlib import sha256
from typing import Annotated

import msgspec
from msgspec import Meta

from rota.errors import Refusal
from rota.gateway import events, notifications
from rota.gateway.api import Call
from rota.gateway.endpoints.parameters import Users, WaitS
from rota.gateway.event_filter import EventFilter
from rota.gateway.events import EventPage
from rota.gateway.notifications import Backlog, SigningSecret
from rota.gateway.reader import Reader
from rota.gateway.routes import MAX_PAGE, Routes

HEARTBEAT_S = 15
DEFAULT_PAGE = 1000

After = Annotated[int, Meta(ge=0, le=2**62, description="Begin after the event of this `seq`.")]
New = Annotated[bool, Meta(description="Begin at the log's end instead.")]
Types = Annotated[tuple[str, ...], Meta(description="Only these, such as `JobCompleted`.")]
Jobs = Annotated[tuple[int, ...], Meta(description="Only those about these jobs or arrays.")]
Nodes = Annotated[tuple[str, ...], Meta(description="Only those that name, or come from, these.")]

route = Routes()


@route("GET /v1/events")
async def read_events(
    call: Call,
    after: After = 0,
    new: New = False,
    type: Types = (),
    job: Jobs = (),
    user: Users = (),
    node: Nodes = (),
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = DEFAULT_PAGE,
    wait_s: WaitS = 0,
) -> EventPage:
    """A page of the log.

    With `wait_s`, an empty page at the log's end is held back until an event fits.
    """
    wanted = EventFilter(type, job, user, node)
    return await _next_page(call, wanted, _beginning(after, new), limit, wait_s)


def _beginning(after: int, new: bool) -> int | None:
    if new and after:
        raise Refusal("give either after or new", "new")
    return None if new else after


async def _next_page(
    call: Call, wanted: EventFilter, after: int | None, limit: int, wait_s: float
) -> EventPage:
    async for _ in call.api.changes(wait_s):
        page = await call.ask(events.page, await call.viewer(), wanted, after, limit)
        if page.events or not page.caught_up:
            break
        after = page.next
    return page


@route("GET /v1/events/stream")
async def stream_events(
    call: Call,
    after: After = 0,
    new: New = False,
    type: Types = (),
    job: Jobs = (),
    user: Users = (),
    node: Nodes = (),
    for_s: Annotated[float, Meta(ge=0, le=10**9, description="End after so long.")] | None = None,
) -> AsyncIterator[bytes]:
    """The log as server-sent events.

    Each has its `seq` as `id`, and its JSON as `data`. A `Last-Event-ID` header replaces `after`.
    """
    wanted, position = EventFilter(type, job, user, node), _beginning(after, new)
    if last := call.headers.get("Last-Event-ID"):
        if not (last.isascii() and last.isdigit() and len(last) < 19):
            raise Refusal("Last-Event-ID must be the number of an event")
        position = int(last)
    deadline, wait_s = time.monotonic() + (math.inf if for_s is None else for_s), 0.0
    while wait_s >= 0:
        page = await _next_page(call, wanted, position, DEFAULT_PAGE, wait_s)
        lines = [b"id: %d\ndata: %b\n\n" % (e.seq, msgspec.json.encode(e)) for e in page.events]
        if not page.events or page.events[-1].seq != page.next:
            lines.append(b"id: %d\n\n" % page.next)  # It is the heartbeat too.
        yield b"".join(lines)
        position, wait_s = page.next, min(HEARTBEAT_S, deadline - time.monotonic())


def _receiver(backlog: Backlog) -> str:
    """A whole URL could make the cursor too long to send."""
    return f"{backlog.kind} {backlog.owner} {sha256(backlog.address.encode()).hexdigest()}"


@route("GET /v1/notifications", paged_by=_receiver)
async def list_backlogs(call: Call) -> list[Backlog]:
    """Your receivers for which webhooks or mail wait; for an administrator, everyone's."""
    cluster = (await call.api.callers.state()).cluster
    user = call.caller.user
    return await call.in_turn(partial(notifications.backlogs, call.api.home, cluster, user))


@route("GET /v1/notifications/secret")
async def signing_secret(
    call: Call,
    webhook: Annotated[str, Meta(description="One of the site's, for an administrator.")] = "",
) -> SigningSecret:
    """The secret that signs the webhooks of your jobs."""
    await call.ask(Reader.projected_seq)  # The configuration may just have been changed.
    cluster, user = (await call.api.callers.state()).cluster, call.caller.user
    return await call.in_turn(partial(notifications.secret, call.api.log, cluster, user, webhook))
