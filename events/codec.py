"""Events to and from Avro's single-object encoding: C3 01, a schema fingerprint, the body."""

import json
from collections.abc import Callable
from functools import partial
from importlib import resources
from io import BytesIO
from itertools import compress, count
from operator import ne
from typing import Any, cast

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec.structs import astuple

from rota.events.model import JobSpec
from rota.events.types import EVENT_TYPES, Event, JobSubmitted

HEADER_BYTES = 10


def load_schema(event_type: type) -> tuple[bytes, Any]:
    file = resources.files("rota.schemas") / f"{event_type.__name__}.avsc"
    schema = parse_schema(json.loads(file.read_bytes()))
    digest = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    return b"\xc3\x01" + bytes.fromhex(digest), schema


_BY_TYPE = {event_type: load_schema(event_type) for event_type in EVENT_TYPES}
_BY_HEADER = {header: (event_type, schema) for event_type, (header, schema) in _BY_TYPE.items()}


class _Submissions:
    """A spec is most of the work, and few of its fields differ from the last one's.

    An Avro record is its fields one after another, so it can be written and read in parts.
    """

    def __init__(self) -> None:
        whole = _BY_TYPE[JobSubmitted][1]
        fields = whole["fields"]
        at = [field["name"] for field in fields].index("spec")
        self._before, self._after = (
            whole | {"fields": part} for part in (fields[:at], fields[at + 1 :])
        )
        self._schemas = [whole | {"fields": [field]} for field in fields[at]["type"]["fields"]]
        self._fields = msgspec.structs.fields(JobSpec)
        values = astuple(JobSpec("", ""))
        self._last = (values, [self._encoded(*each) for each in enumerate(values)])

    def write(self, buffer: BytesIO, event: JobSubmitted) -> None:
        fields, values = msgspec.to_builtins(event), astuple(event.spec)
        last_values, parts = self._last
        if values != last_values:
            parts = parts.copy()  # Threads share it.
            for at in compress(count(), map(ne, values, last_values)):
                parts[at] = self._encoded(at, values[at])
            self._last = (values, parts)
        _write(buffer, self._before, fields)
        buffer.write(b"".join(parts))
        _write(buffer, self._after, fields)

    def _encoded(self, at: int, value: object) -> bytes:
        _write(
            buffer := BytesIO(),
            self._schemas[at],
            {self._fields[at].name: msgspec.to_builtins(value)},
        )
        return buffer.getvalue()

    def read(self, buffer: BytesIO, record: bytes) -> dict[str, Any]:
        fields, (values, parts) = _read(buffer, self._before), map(list, self._last)
        start = buffer.tell()
        for at, part in enumerate(parts):
            if not record.startswith(part, start):
                buffer.seek(start)
                (value,) = _read(buffer, self._schemas[at]).values()
                values[at] = msgspec.convert(value, self._fields[at].type)
                part = parts[at] = record[start : buffer.tell()]
            start += len(part)
        buffer.seek(start)
        self._last = (tuple(values), parts)
        return fields | {"spec": JobSpec(*values)} | _read(buffer, self._after)


_write = partial(schemaless_writer, disable_tuple_notation=True)
_read = cast(Callable[[BytesIO, Any], dict[str, Any]], schemaless_reader)
_SUBMISSIONS = _Submissions()


def encode(event: Event) -> bytes:
    header, schema = _BY_TYPE[type(event)]
    buffer = BytesIO()
    buffer.write(header)
    if isinstance(event, JobSubmitted):
        _SUBMISSIONS.write(buffer, event)
    else:
        _write(buffer, schema, msgspec.to_builtins(event))
    return buffer.getvalue()


def decode(record: bytes) -> Event:
    """Raises ValueError for anything but one whole event of a known schema."""
    buffer = BytesIO(record)
    known = _BY_HEADER.get(buffer.read(HEADER_BYTES))
    if known is None:
        raise ValueError(f"it starts with {record[:HEADER_BYTES].hex()}, which is no known schema")
    event_type, schema = known
    try:
        is_submission = event_type is JobSubmitted
        fields = _SUBMISSIONS.read(buffer, record) if is_submission else _read(buffer, schema)
        event = msgspec.convert(fields, event_type)
    except Exception as error:  # fastavro raises whatever the damage happens to cause.
        raise ValueError(f"it is not a valid {event_type.__name__}: {error!r}") from error
    if buffer.tell() != len(record):
        raise ValueError(f"bytes are left over after its {event_type.__name__}")
    return event
