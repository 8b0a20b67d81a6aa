"""Whatever the format allows is answered: accepted or refused, but never an exception."""

import os

import msgspec
import pytest
from msgspec import inspect as kinds

from rota.events import requests as rq
from rota.events.model import JobSpec
from tests.core.harness import PAYLOAD, Cluster, at
from tests.core.workloads import Workload

NUMBERS = [0, 1, 1, 2, 2, 3, 60, 61, 10**6, 10**9, -(2**31), 2**55, at(0), at(100), at(10**6)]
WORDS = [
    *("", " ", "0", "1", "2", "3", "7", "ALL", "all", "main", "side", "normal", "high", "alice"),
    *("a", "b", "n1", "n2", "r0", "gpu", "a100", "v100", "matlab", "cpus", "memory_mib", "UTC"),
    *("after", "afterok", "aftercorr", "singleton", "fifo", "\N{KELVIN SIGN}", "\n", "é"),
    *("999999999", "999999999999999999g", "9" * 30, "0-3999999", "n[1-2]", "Europe/Berlin"),
]
JOINTS = ["", ":", ":", ":", *",?&|*_+-%[]()/"]


def odd_value(rng, kind):
    match kind:
        case kinds.StructType():
            fields = [f for f in kind.fields if f.required or rng.random() < 2.5 / len(kind.fields)]
            return {field.name: odd_value(rng, field.type) for field in fields}
        case kinds.UnionType():
            return odd_value(rng, rng.choice(kind.types))
        case kinds.VarTupleType() | kinds.ListType():
            return [odd_value(rng, kind.item_type) for _ in range(rng.randrange(3))]
        case kinds.DictType():
            return {rng.choice(WORDS): odd_value(rng, kind.value_type)}
        case kinds.LiteralType():
            return rng.choice(kind.values)
        case kinds.IntType():
            return rng.choice([n for n in NUMBERS if (kind.ge or 0) <= n <= (kind.le or n)])
        case kinds.StrType():
            more = (rng.choice(JOINTS) + rng.choice(WORDS) for _ in range(rng.choice([0, 0, 1, 2])))
            return rng.choice(WORDS) + "".join(more)
    return rng.choice([True, False, None, 0.5])


SPEC = kinds.type_info(JobSpec)
DEMAND = next(field.type for field in SPEC.fields if field.name == "demand")
REQUESTS = kinds.type_info(rq.AnyRequest).types


def odd_request(rng):
    spec = odd_value(rng, SPEC) | {"directory": "/", "demand": odd_value(rng, DEMAND)}
    if rng.random() < 0.5:
        return {"type": "Submit", "spec": spec, "payload": {"script": PAYLOAD.script}}
    if rng.random() < 0.3:
        return {"type": "Update", "job": str(rng.randint(1, 20)), "changes": spec}
    kind = rng.choice([each for each in REQUESTS if each.cls is not rq.CancelAll])
    return odd_value(rng, kind) | {"type": kind.tag}


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROTA_TEST_SEEDS", "12"))))
def test_odd_requests_are_answered(seed):
    workload = Workload(seed, ["fifo", "easy", "backfill", "responsive"][seed % 4])
    cluster = workload.run(20)
    replies = []
    while len(replies) < 200:
        try:
            request = msgspec.convert(odd_request(workload.rng), rq.AnyRequest)
        except msgspec.ValidationError:
            continue
        # A pretend agent would be buried under the millions of tasks that these let run at once.
        if isinstance(request, rq.Reconfigure) and any(n.cpus for n in request.config.nodes):
            continue
        replies.append(cluster.ask(request))
        cluster.advance(workload.rng.choice([0, 0, 1]))
        assert cluster.errors == []
    assert msgspec.msgpack.encode(replies)
    assert {bool(reply.error) for reply in replies} == {False, True}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nodelist": "n" + "[1]" * 33_000}, "128 characters"),
        ({"exclude": "n" * 90_000 + "[1-200000]"}, "128 characters"),
        ({"nodelist": "n[1-999][1-999]"}, "200000 hosts"),
        ({"constraint": "[" + "&".join(["a*1"] * 1000) + "]"}, "64 terms"),
        ({"array": "0-3999999:2,1-3999999:2"}, "20000 indices"),
        ({"gpus": "999999999999999999g", "tasks_per_gpu": 10**9}, "could never run"),
    ],
    ids=range(6),
)
def test_what_would_cost_too_much_is_refused(options, words):
    cluster = Cluster(nodes=[{"names": "n1", "features": ["a"]}])
    assert words in cluster.refusal(**options).error


def test_a_dependency_may_have_thousands_of_terms():
    cluster = Cluster()
    array = cluster.submit(array="0-4999", hold=True)
    cluster.cancel(array)
    failed = cluster.submit(dependency="?".join(f"afterok:1_{task}" for task in range(5000)))
    assert cluster.state.jobs[failed].doomed
    job = cluster.submit(dependency="after" + "".join(f":1+{delay}" for delay in range(1, 5000)))
    assert len(cluster.state.jobs[job].terms) == 4999
