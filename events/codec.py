"""Events to and from Avro's single-object encoding: C3 01, a schema fingerprint, the body."""

import json
from collections.abc import Callable
from functools import partial
from importlib import resources
from io import BytesIO
from typing import Any, cast

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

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
    """A spec is most of the work, and a stream of submissions tends to repeat one.

    An Avro record is its fields one after another, so it can be written and read in parts.
    """

    def __init__(self) -> None:
        whole = _BY_TYPE[JobSubmitted][1]
        fields = whole["fields"]
        at = [field["name"] for field in fields].index("spec")
        parts = (fields[:at], fields[at : at + 1], fields[at + 1 :])
        self._before, self._middle, self._after = (whole | {"fields": part} for part in parts)
        self._last: tuple[JobSpec | None, bytes] = (None, b"")

    def write(self, buffer: BytesIO, event: JobSubmitted) -> None:
        fields = msgspec.to_builtins(event)
        _write(buffer, self._before, fields)
        spec, encoded = self._last
        if spec != event.spec:
            _write(middle := BytesIO(), self._middle, fields)
            _, encoded = self._last = (event.spec, middle.getvalue())
        buffer.write(encoded)
        _write(buffer, self._after, fields)

    def read(self, buffer: BytesIO, record: bytes) -> dict[str, Any]:
        fields, (spec, encoded) = _read(buffer, self._before), self._last
        start = buffer.tell()
        if spec and record.startswith(encoded, start):
            buffer.seek(start + len(encoded))
        else:
            spec = msgspec.convert(_read(buffer, self._middle)["spec"], JobSpec)
            self._last = (spec, record[start : buffer.tell()])
        return fields | {"spec": spec} | _read(buffer, self._after)


_SUBMISSIONS = _Submissions()
_write = partial(schemaless_writer, disable_tuple_notation=True)
_read = cast(Callable[[BytesIO, Any], dict[str, Any]], schemaless_reader)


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
