"""A route is a typed function. Its signature both reads requests and documents them.

Parameters that the path names come from the path, `body` is the JSON body, and the rest are the
query. The docstring's first line is the summary.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from aiohttp import web
from msgspec import Meta
from msgspec import inspect as kinds

from rota.engine.config_file import in_plain_words
from rota.errors import Refusal

Handler = TypeVar("Handler", bound=Callable[..., Any])
Key = Callable[[Any], str]

MAX_PAGE = 10_000

Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE, description="Makes it one page of so many.")] | None
Cursor = Annotated[str, Meta(description="From the `Link` of the page before.")]


class Route:
    def __init__(self, line: str, handler: Callable[..., Any], paged_by: Key | None) -> None:
        self.method, self.path = line.split()
        self.handler, self.paged_by = handler, paged_by
        self.path_names = re.findall(r"\{(\w+)\}", self.path)
        hints = get_type_hints(handler, include_extras=True)
        self.answer_type, self.body_type = hints["return"], hints.get("body")
        self._decoder = msgspec.json.Decoder(self.body_type) if self.body_type else None
        _, *parameters = inspect.signature(handler).parameters.values()
        fields: list[Any] = [
            (each.name, hints[each.name], *[each.default] * (each.default is not each.empty))
            for each in parameters
            if each.name != "body"
        ]
        self.takes_cursor = "cursor" in hints
        """So that it need not find what lies outside the page."""
        if paged_by and not self.takes_cursor:
            fields += [("limit", Limit, None), ("cursor", Cursor, "")]
        self.parameters = msgspec.defstruct(handler.__name__, fields, kw_only=True)

    @cached_property
    def _kinds(self) -> Mapping[str, kinds.Type]:
        described = kinds.type_info(self.parameters)
        assert isinstance(described, kinds.StructType)
        return {
            each.name: each.type.type if isinstance(each.type, kinds.Metadata) else each.type
            for each in described.fields
        }

    def arguments(self, request: web.Request, body: bytes) -> dict[str, Any]:
        """A flag needs no value. A list has commas in it, or is repeated."""
        given: dict[str, Any] = {}
        for name, text in request.query.items():
            if name not in self._kinds or name in self.path_names:
                known = ", ".join(each for each in self._kinds if each not in self.path_names)
                raise Refusal(f"there is no parameter {name[:80]!r}; this takes {known or 'none'}")
            if isinstance(self._kinds[name], kinds.VarTupleType):
                given.setdefault(name, []).extend(filter(None, text.split(",")))
            else:
                given[name] = text or isinstance(self._kinds[name], kinds.BoolType) or ""
        try:
            parsed = msgspec.convert(given | request.match_info, self.parameters, strict=False)
            found = msgspec.structs.asdict(parsed)
            if self._decoder:
                found["body"] = self._decoder.decode(body)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            at_fault = re.search(r"(\w+)(?:\[\S*\])?`$", str(error))
            problem = f"invalid request: {in_plain_words(str(error))}"
            raise Refusal(problem, at_fault[1] if at_fault else "") from error
        return found


class Routes(list[Route]):
    def __call__(self, line: str, paged_by: Key | None = None) -> Callable[[Handler], Handler]:
        """`paged_by` gives each item of the answer a key of its own, which orders the pages."""

        def add(handler: Handler) -> Handler:
            self.append(Route(line, handler, paged_by))
            return handler

        return add


def one_page(items: list[Any], key: Key, limit: int | None, cursor: str) -> tuple[list[Any], str]:
    """Also the next cursor, if there is more. Items that come and go shift none of the others."""
    if limit is None and not cursor:
        return items, ""
    rest = sorted((each for each in items if key(each) > cursor), key=key)
    page = rest[:limit]
    return page, key(page[-1]) if len(page) < len(rest) else ""
