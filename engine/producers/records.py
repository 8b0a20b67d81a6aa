"""Decodes a record: JSON, Avro's single-object encoding, or Confluent's framing."""

import codecs
from collections.abc import Callable
from io import BytesIO
from typing import Any

import msgspec
from fastavro import parse_schema, schemaless_reader

from rota.errors import Refusal
from rota.events.codec import HEADER_BYTES, load_schema
from rota.events.produced import MAX_RECORD_BYTES, ProducerRequest

_HEADER, _SCHEMA = load_schema(ProducerRequest)
_CONFLUENT_HEADER_BYTES = 5
_SCALARS = ("null", "boolean", "int", "long", "string")
_decode_json = msgspec.json.Decoder().decode

Registry = Callable[[int], Any]
"""A writer's schema by its id. Raises Refusal for one that it lacks, and Unavailable."""


def read_fields(record: bytes | None, registry: Registry | None) -> dict[str, Any]:
    """Raises Refusal. The reason goes into the log, so it quotes nothing of the record."""
    if not record:
        raise Refusal("the record is empty")
    if record[:2] == _HEADER[:2]:
        if record[:HEADER_BYTES] != _HEADER:
            found = record[2:HEADER_BYTES].hex()
            raise Refusal(f"unknown schema {found}; ProducerRequest.avsc is {_HEADER[2:].hex()}")
        return _read_avro(record, HEADER_BYTES, _SCHEMA)
    if record[0] == 0:
        if registry is None:
            raise Refusal("it has Confluent's framing, and the producer has no --schema-registry")
        if len(record) < _CONFLUENT_HEADER_BYTES:
            raise Refusal("it ends inside its schema's id")
        schema = registry(int.from_bytes(record[1:_CONFLUENT_HEADER_BYTES]))
        return _read_avro(record, _CONFLUENT_HEADER_BYTES, schema)
    try:
        fields = _decode_json(record.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, msgspec.DecodeError) else "it cannot be read as JSON"
        raise Refusal(f"it is neither Avro nor JSON ({cause})") from error
    if not isinstance(fields, dict):
        raise Refusal("its JSON is not an object")
    return fields


def check_size(record: bytes | None) -> None:
    if record and len(record) > MAX_RECORD_BYTES:
        raise Refusal(f"it has {len(record)} bytes, and a request may have {MAX_RECORD_BYTES}")


def _read_avro(record: bytes, start: int, schema: Any) -> dict[str, Any]:
    buffer = BytesIO(record)
    buffer.seek(start)
    try:
        fields: Any = schemaless_reader(buffer, schema)
    except Exception as error:  # fastavro raises whatever the damage happens to cause.
        raise Refusal(f"it is not valid Avro ({type(error).__name__})") from error
    if buffer.tell() != len(record):
        raise Refusal("bytes are left over after its Avro record")
    return dict(fields)


def writer_schema(text: str) -> Any:
    """Of a flat record only: with nested and empty types, a few bytes can be any amount of work."""
    try:
        schema = _decode_json(text)
        if schema["type"] == "record" and all(_is_flat(each["type"]) for each in schema["fields"]):
            return parse_schema(schema)
    except Exception as error:
        raise Refusal("its schema in the registry is not an Avro record") from error
    raise Refusal("its schema in the registry has a type that no field of ProducerRequest has")


def _is_flat(kind: Any) -> bool:
    if isinstance(kind, list):
        return all(map(_is_flat, kind))
    if isinstance(kind, str):
        return kind in _SCALARS
    if kind["type"] == "map":
        return _is_flat(kind["values"])
    return kind["type"] in (*_SCALARS, "enum") and "logicalType" not in kind
