"""Takes in workflows, one part in each turn, so that a large one holds up nobody.

All of a workflow is checked before its first event, and it counts only from its last. One that
fits in a part is answered at once. A new controller abandons those that were half written.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from rota.engine.access import check_served
from rota.engine.decide import Context
from rota.engine.decide.workflows import checked_parts
from rota.errors import Busy, Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Scripts
from rota.projections.state import request_key

MAX_ARRIVING_PER_USER = 8
MAX_WARNINGS = 20


class _Arrival(NamedTuple):
    user: str
    key: str
    reply: rq.Reply
    slices: Iterator[bool]


class Arrivals:
    def __init__(
        self, record: Callable[[ev.Event, str], None], keep_payload: Callable[[bytes], None]
    ) -> None:
        self._record, self._keep_payload = record, keep_payload
        self._waiting: deque[_Arrival] = deque()

    @property
    def has_more(self) -> bool:
        return bool(self._waiting)

    def reply_to(self, key: str) -> rq.Reply | None:
        return next((each.reply for each in self._waiting if each.key == key), None)

    def begin(self, context: Context, request: rq.SubmitWorkflow) -> rq.Reply:
        """Raises Refusal. A reply that is `pending` is filled in by a later `advance`."""
        if sum(each.user == context.user for each in self._waiting) >= MAX_ARRIVING_PER_USER:
            raise Busy(f"a user may send {MAX_ARRIVING_PER_USER} large workflows at a time")
        reply = rq.Reply(0)
        slices = self._slices(context, request, reply)
        if next(slices, False):
            reply.pending = True
            key = request_key(context.user, request.request_id) if request.request_id else ""
            self._waiting.append(_Arrival(context.user, key, reply, slices))
        return reply

    def take_at_once(self, context: Context, request: rq.SubmitWorkflow) -> int:
        """Raises Refusal. For one that is known to be small, and must share a commit."""
        reply = rq.Reply(0)
        deque(self._slices(context, request, reply), 0)
        return reply.workflow_id or 0

    def advance(self) -> None:
        if self._waiting:
            arrival = self._waiting.popleft()
            reply = arrival.reply
            try:
                reply.pending = next(arrival.slices, False)
            except Refusal as refusal:
                reply.pending, reply.error, reply.field = False, str(refusal), refusal.field
            if reply.pending:
                self._waiting.append(arrival)

    def _slices(
        self, context: Context, request: rq.SubmitWorkflow, reply: rq.Reply
    ) -> Iterator[bool]:
        state, size = context.state, len(request.jobs)
        check_served(state.cluster, context.user)
        parts, checked = [], 0
        for part in checked_parts(context, request):
            parts.append(part)
            if (checked := checked + len(part.stages)) < size:
                yield True
        at = state.next_job_id
        self._record(ev.WorkflowOpened(at, context.user, request.name, size), context.by)
        for part in parts:
            if len(parts) > 1:
                yield True
            scripts = Scripts(tuple(part.scripts), request.environment, request.limits)
            self._keep_payload(msgspec.msgpack.encode(scripts))
            plan = (tuple(part.recipes), tuple(part.stages))
            self._record(ev.WorkflowPlanned(at, *plan, state.next_job_id), context.by)
        self._record(ev.WorkflowAccepted(at, request_id=request.request_id), context.by)
        reply.seq, reply.workflow_id = state.seq, at
        reply.warnings = tuple(dict.fromkeys(context.warnings))[:MAX_WARNINGS]
