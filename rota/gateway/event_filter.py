"""Which events somebody asks for, and which they may see."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rota.engine.syntax import unknown
from rota.events import types as ev
from rota.events.model import JobSpec

T = TypeVar("T")

HIDDEN = "(hidden)"

OwnerOf = Callable[[int], str]
"""The user of a job."""

_TYPES = {each.__name__: each for each in ev.EVENT_TYPES}


class EventFilter:
    """An event must fit each of the four that is given, by any of its values."""

    def __init__(
        self, types: Iterable[str], jobs: Iterable[int], users: Iterable[str], nodes: Iterable[str]
    ) -> None:
        if strangers := (names := set(types)) - _TYPES.keys():
            raise unknown("event", min(strangers)[:80], _TYPES, "type")
        self._types = {_TYPES[name] for name in names}
        self._jobs, self.users, self._nodes = set(jobs), set(users), set(nodes)

    def passes(self, event: ev.Event, owner_of: OwnerOf) -> bool:
        return (
            (not self._types or type(event) in self._types)
            and (not self._jobs or not self._jobs.isdisjoint(_jobs_in(event)))
            and (not self._nodes or not self._nodes.isdisjoint(_nodes_in(event)))
            and (
                not self.users or event.by in self.users or _user_of(event, owner_of) in self.users
            )
        )


def _jobs_in(event: ev.Event) -> Iterable[int]:
    if isinstance(event, ev.JobsRetired):
        return event.job_ids
    return filter(None, [getattr(event, "job_id", 0)])


def _nodes_in(event: ev.Event) -> Iterator[str]:
    if isinstance(event, ev.NodeEvent | ev.ShareReleased):
        yield event.node
    elif isinstance(event, ev.NodesEvent):
        yield from event.nodes
    elif isinstance(event, ev.JobAllocated):
        yield from (share.node for share in event.shares)
    if event.by.startswith("node:"):
        yield event.by.removeprefix("node:")


def _user_of(event: ev.Event, owner_of: OwnerOf) -> str:
    if user := getattr(event, "user", ""):
        return user
    return owner_of(event.job_id) if isinstance(event, ev.JobEvent) else event.by


class Viewer(NamedTuple):
    user: str
    is_administrator: bool

    def sees(self, event: ev.Event) -> bool:
        match event:
            case ev.TokenIssued(token=token):
                is_own = (token.kind, token.subject) == ("user", self.user)
            case ev.TokenRevoked() | ev.RequestRefused():  # A refusal may quote its request.
                is_own = event.by == self.user
            case _:
                return True
        return is_own or self.is_administrator

    def version_of(self, event: ev.Event, owner_of: OwnerOf) -> ev.Event:
        kind: type = type(event)
        if self.is_administrator or not _may_hold_webhook(kind):
            return event
        hidden = without_webhooks(event)
        return event if hidden is event or _user_of(event, owner_of) == self.user else hidden

    def version_for(self, owner: str, value: T) -> T:
        return value if self.is_administrator or owner == self.user else without_webhooks(value)


@cache
def _may_hold_webhook(kind: type) -> bool:
    return JobSpec.__name__ in msgspec.json.schema_components([kind])[1]


def without_webhooks(value: Any) -> Any:
    """To know a webhook's URL is often enough to call it. A value that has none is not copied."""
    if isinstance(value, JobSpec):
        return replace(value, webhook=HIDDEN) if value.webhook else value
    if isinstance(value, Struct):
        fields = msgspec.structs.asdict(value)
        return value if (kept := without_webhooks(fields)) is fields else replace(value, **kept)
    if isinstance(value, dict):
        items = list(value.values())
        kept = without_webhooks(items)
        return value if kept is items else dict(zip(value, kept, strict=True))
    if isinstance(value, list | tuple):
        kept = [without_webhooks(each) for each in value]
        is_same = all(new is old for new, old in zip(kept, value, strict=True))
        return value if is_same else type(value)(kept)
    return value
