"""Producers' records, from their bytes to their one event each."""

import json
import os
import random
from io import BytesIO

import fastavro
import msgspec
import pytest

from rota.engine.producers import letters
from rota.engine.producers.answers import answer_all
from rota.engine.producers.letters import open_letter
from rota.engine.producers.records import writer_schema
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.codec import load_schema
from rota.events.model import Producer
from rota.events.produced import MAX_RECORD_BYTES, ProducerRequest
from rota.gateway.new_job import NewJob
from rota.projections import fold
from tests.core.harness import Cluster

HEADER, SCHEMA = load_schema(ProducerRequest)
SMALL_SCHEMA = {
    "type": "record",
    "name": "Mine",
    "fields": [
        {"name": "command", "type": "string"},
        {"name": "cpus_per_task", "type": ["null", "int"]},
        {"name": "request_id", "type": "string"},
    ],
}


def avro(schema, fields):
    fastavro.schemaless_writer(buffer := BytesIO(), schema, fields)
    return buffer.getvalue()


def as_json(**fields):
    return json.dumps(fields).encode()


def as_single_object(**fields):
    return HEADER + avro(SCHEMA, fields)


def as_confluent(**fields):
    return b"\0\0\0\0\7" + avro(SMALL_SCHEMA, fields)


def registry(schema_id):
    if schema_id != 7:
        raise Refusal("unknown schema")
    return writer_schema(json.dumps(SMALL_SCHEMA))


class Site(Cluster):
    def __init__(self, users=("alice",), role="user", **config):
        super().__init__(**config)
        self.add("p", users, role)

    def add(self, name, users=("alice",), role="user"):
        self.do(rq.AddProducer(Producer(name, users, role), f"requests.{name}", "id"))

    def write(self, record=None, to="p", **fields):
        """Returns the record's event."""
        offset = self.state.producers[to].next_offset
        record = as_json(**{"request_id": f"r{offset}"} | fields) if fields else record
        answer_all(self.core, to, "id", [open_letter(offset, record, to, registry)])
        self.settle()
        event = self.events_of(ev.RecordEvent)[-1]
        assert (event.producer, event.topic, event.offset) == (to, f"requests.{to}", offset)
        return event


@pytest.mark.parametrize(
    "encode",
    [
        as_json,
        as_single_object,
        as_confluent,
        lambda **each: b"\xef\xbb\xbf " + as_json(**each) + b"\r\n",
    ],
)
def test_an_id_and_a_command_are_enough_in_each_encoding(encode):
    site = Site()
    outcome = site.write(encode(request_id="r1", command="make hunter2"))
    assert (type(outcome), outcome.request_id, outcome.job_id) == (ev.RequestAccepted, "r1", 1)
    job = site.state.jobs[1]
    assert (job.user, job.spec.name, job.spec.directory, site.state_of(1)) == (
        "alice",
        "p",
        "~",
        "RUNNING",
    )
    assert b"hunter2" not in msgspec.json.encode(site.events)


def test_every_field_of_a_submission_has_its_effect():
    values = {
        "script": "#!/bin/bash\n", "environment": {"A": "b"}, "gpus": "1", "array": "0-1",
        "directory": "/d", "dependency": "singleton", "hold": True,
    }  # fmt: skip
    plain = open_letter(0, as_json(request_id="r", command="true"), "p", None).request
    for field in msgspec.structs.fields(ProducerRequest):
        if field.name not in ("request_id", "action", "user", "command", "job", "signal", "config"):
            given = {field.name: values.get(field.name, 2 if field.default == 0 else "x")}
            given |= {"command": "true"} if field.name != "script" else {}
            assert open_letter(0, as_json(request_id="r", **given), "p", None).request not in (
                None,
                plain,
            )


def test_the_other_actions():
    site = Site(role="administrator")
    site.write(command="true")
    assert type(site.write(action="signal", job="1", signal="usr1")) is ev.RequestAccepted
    assert site.events_of(ev.JobSignalled)[0].signal == 10
    site.write(action="requeue", job="1")
    assert site.run_of(1).attempt == 2
    site.write(action="cancel", job="1")
    assert site.state_of(1) == "CANCELLED"
    assert type(site.write(action="schedule")) is ev.RequestAccepted
    site.write(action="reconfigure", config="[jobs]\nkill_wait_s = 3")
    assert site.state.cluster.config.jobs.kill_wait_s == 3
    assert site.events_of(ev.ConfigApplied)[-1].by == "producer:p"


@pytest.mark.parametrize(
    ("record", "request_id", "reason"),
    [
        (None, "", "empty"),
        (b"make all", "", "neither Avro nor JSON"),
        (b"[1]", "", "not an object"),
        (b"[" * 100_000, "", "neither Avro nor JSON"),
        (b"\xc3\x01" + bytes(20), "", "unknown schema"),
        (b"\0\0\0\0\x08abc", "", "unknown schema"),
        (as_single_object(request_id="r", command="x")[:-1], "", "not valid Avro"),
        (as_single_object(request_id="r", command="x") + b"\0", "", "left over"),
        (as_json(command="true"), "", "needs a request_id"),
        (as_json(request_id="r", command="x" * MAX_RECORD_BYTES), "r", "may have 1048576"),
        (as_json(request_id="r"), "r", "a command or a script"),
        (as_json(request_id="r", comand="x"), "r", "did you mean command?"),
        (as_json(request_id="r", command="x", nodes="2"), "r", "nodes"),
        (as_json(request_id="r", command="x", nodes=2), "r", "could never run"),
        (
            as_json(request_id="r", command="x", job="1"),
            "r",
            "job has no meaning for action submit",
        ),
        (as_json(request_id="r", command="x", environment={"A=": ""}), "r", "a name without ="),
        (as_json(request_id="r", action="cancel"), "r", "needs job"),
        (
            as_json(request_id="r", action="reconfigure", config="[jobs]"),
            "r",
            "only an administrator",
        ),
        (as_json(request_id="r", command="x", user="bob"), "r", "may not act as bob"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_record_is_refused_with_its_place_and_the_next_goes_on(record, request_id, reason):
    site = Site()
    outcome = site.write(record)
    assert (type(outcome), outcome.request_id) == (ev.RequestRefused, request_id)
    assert reason in outcome.reason
    assert site.write(command="true").job_id == 1


@pytest.mark.parametrize(
    "kind", [{"type": "array", "items": "null"}, "Mine", {"type": "long", "logicalType": "date"}]
)
def test_a_registry_cannot_bring_a_schema_that_costs_more_than_its_bytes(kind):
    with pytest.raises(Refusal, match="no field of ProducerRequest"):
        writer_schema(json.dumps(SMALL_SCHEMA | {"fields": [{"name": "x", "type": kind}]}))


def test_all_is_never_root_or_anyone_with_a_role_and_a_role_is_the_producers_own():
    site = Site(("all", "adam"), access={"administrators": ["adam", "ada"], "operators": ["olga"]})
    for user in ("root", "ada", "olga", "node:n1"):
        assert "may not act" in site.write(command="x", user=user).reason
    assert [site.write(command="x", user=user).user for user in ("bob", "adam", "")] == [
        "bob",
        "adam",
        "adam",
    ]
    assert "producer:p is none" in site.write(action="cancel", job="1", user="adam").reason
    site.add("p", ("root",))
    assert site.write(command="x").user == "root"


def test_a_duplicate_runs_once_through_a_restart_and_anothers_flood(monkeypatch):
    monkeypatch.setattr(fold, "REQUESTS_PER_GENERATION", 2)
    site = Site()
    site.add("other")
    site.write(request_id="same", command="true")
    assert site.write(request_id="same", command="true", to="other").job_id == 2
    for number in range(9):
        site.do(rq.Hold(str(site.submit(begin_us=2**54)), request_id=str(number)))
    site.restart()
    again = site.write(request_id="same", command="true")
    assert (type(again), again.request_id, again.repeated_id, again.job_id) == (
        ev.RequestRepeated,
        "",
        "same",
        1,
    )


def test_a_record_that_is_read_twice_or_after_a_removal_has_no_event():
    site = Site()
    letter = open_letter(0, as_json(request_id="r", command="true"), "p", None)
    answer_all(site.core, "p", "id", [letter, letter])
    answer_all(site.core, "p", "another topic", [letter._replace(offset=1)])
    site.do(rq.RemoveProducer("p"))
    answer_all(site.core, "p", "id", [letter._replace(offset=2)])
    site.settle()
    assert len(site.events_of(ev.RecordEvent)) == 1


ODD_VALUES = [
    *(None, True, 0, 1, -1, 2**31, 2**63, 10**30, 1.5, [], [[]], {}, {"": ""}, {"a": 1}),
    *("", "1", "a,b", "\0", "\n", "é" * 5000, "0-99999999", "1_[0-3]", "afterok:1", "../.."),
    *("KILL", "[a|", "%j", "[x]\ny=1", "[[nodes]]\nnames='n[0-99999999]'"),
    *ProducerRequest.__annotations__["action"].__args__,
]


def mutated(rng):
    fields = {"request_id": rng.randbytes(4).hex(), "command": "true"}
    if rng.random() < 0.5:
        fields = {"request_id": fields["request_id"]} if rng.random() < 0.3 else fields
        for _ in range(rng.randint(1, 3)):
            fields[rng.choice(ProducerRequest.__struct_fields__)] = rng.choice(ODD_VALUES)
        return as_json(**fields)
    record = bytearray(rng.choice([as_json, as_single_object, as_confluent])(**fields))
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(record))
        piece = rng.choice(
            [rng.randbytes(1), b"\xff" * 9 + b"\1", b"\xfe\xff\xff\x7f", b"\\ud800", b""]
        )
        record[at : at + rng.randint(0, 1)] = piece
    return bytes(record)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROTA_FUZZ_SEEDS", "4"))))
def test_fuzzed_records_each_get_one_event_that_can_be_stored(seed):
    rng, site = random.Random(seed), Site(role="administrator")
    with site.together():
        letters = [open_letter(at, mutated(rng), "p", registry) for at in range(2000)]
        answer_all(site.core, "p", "id", letters)
    events = site.events_of(ev.RecordEvent)
    assert [event.offset for event in events] == list(range(2000))
    assert {ev.RequestAccepted, ev.RequestRefused} <= set(map(type, events))


def test_http_takes_every_field_of_a_producers_submission():
    _, optional, _ = letters._ACTIONS["submit"]
    assert optional <= set(NewJob.__struct_fields__)
