"""Events to and from Avro's single-object encoding: C3 01, a schema fingerprint, the body."""

import json
from importlib import resources
from io import BytesIO
from typing import Any

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

from rota.events.types import EVENT_TYPES, Event

HEADER_BYTES = 10


def load_schema(event_type: type) -> tuple[bytes, Any]:
    file = resources.files("rota.schemas") / f"{event_type.__name__}.avsc"
    schema = parse_schema(json.loads(file.read_bytes()))
    digest = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    return b"\xc3\x01" + bytes.fromhex(digest), schema


_BY_TYPE = {event_type: load_schema(event_type) for event_type in EVENT_TYPES}
_BY_HEADER = {header: (event_type, schema) for event_type, (header, schema) in _BY_TYPE.items()}


def encode(event: Event) -> bytes:
    header, schema = _BY_TYPE[type(event)]
    buffer = BytesIO()
    buffer.write(header)
    schemaless_writer(buffer, schema, msgspec.to_builtins(event), disable_tuple_notation=True)
    return buffer.getvalue()


def decode(record: bytes) -> Event:
    """Raises ValueError for anything but one whole event of a known schema."""
    buffer = BytesIO(record)
    known = _BY_HEADER.get(buffer.read(HEADER_BYTES))
    if known is None:
        raise ValueError(f"it starts with {record[:HEADER_BYTES].hex()}, which is no known schema")
    event_type, schema = known
    try:
        event = msgspec.convert(schemaless_reader(buffer, schema), event_type)
    except Exception as error:  # fastavro raises whatever the damage happens to cause.
        raise ValueError(f"it is not a valid {event_type.__name__}: {error!r}") from error
    if buffer.tell() != len(record):
        raise ValueError(f"bytes are left over after its {event_type.__name__}")
    return event
