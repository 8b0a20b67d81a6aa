"""The `.avsc` files are the public contract."""

import json
import random
from io import BytesIO
from pathlib import Path

import fastavro
import msgspec
import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form

from rota.events.avro import PUBLIC_TYPES, schema_text
from rota.events.codec import decode, encode
from rota.events.model import Demand, JobSpec, JobState
from rota.events.types import JobCompleted, JobSubmitted
from rota.projections.replay import DamagedLog, decode_next

SCHEMAS = Path(__file__).parents[1] / "schemas"
EVENT = JobCompleted(7, 1, 4, 1, JobState.FAILED, 99, 3, seq=12, by="node:n1")


def test_the_files_are_those_that_make_schemas_writes():
    found = {path.stem: path.read_text() for path in SCHEMAS.glob("*.avsc")}
    assert found == {each.__name__: schema_text(each) for each in PUBLIC_TYPES}


def test_the_files_alone_are_enough_to_read_an_event():
    schemas = [json.loads(path.read_text()) for path in SCHEMAS.glob("*.avsc")]
    known = {fingerprint(to_parsing_canonical_form(each), "CRC-64-AVRO"): each for each in schemas}
    assert len(known) == len(PUBLIC_TYPES)
    record = encode(EVENT)
    assert record[:2] == b"\xc3\x01"
    found = fastavro.schemaless_reader(BytesIO(record[10:]), known[record[2:10].hex()])
    assert (found["job_id"], found["index"], found["state"], found["seq"]) == (7, 4, "FAILED", 12)


def test_a_record_that_is_cut_or_extended_is_refused():
    record = encode(EVENT)
    assert decode(record) == EVENT
    for damaged in (record + b"\0", *(record[:size] for size in range(len(record)))):
        with pytest.raises(DamagedLog, match="damaged at event 12"):
            decode_next(damaged, 11)


def test_a_reader_stops_at_a_gap():
    with pytest.raises(DamagedLog, match="event 12 follows event 10"):
        decode_next(encode(EVENT), 10)


def test_a_submission_has_the_same_bytes_whatever_came_before_it():
    schema = json.loads((SCHEMAS / "JobSubmitted.avsc").read_text())
    specs = [JobSpec("a", "/"), JobSpec("a", "/", Demand(tasks=2)), JobSpec("ab", "/", nice=1)]
    records = []
    for number, spec in enumerate(random.Random(0).choices(specs, k=50)):
        event = JobSubmitted(number, "ann", spec, seq=number)
        fastavro.schemaless_writer(whole := BytesIO(), schema, msgspec.to_builtins(event))
        records.append((event, encode(event)))
        assert records[-1][1][10:] == whole.getvalue()
    assert all(decode(record) == event for event, record in records)
