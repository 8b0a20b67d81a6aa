"""How steps are laid out in their job, and how they share it."""

import itertools
import random
from collections import Counter

import pytest

from rota.engine.agent.protocol import StepExited
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Demand, Hardware
from tests.core.harness import Cluster

REQUEST_IDS = map(str, itertools.count())


@pytest.fixture
def cluster():
    cluster = Cluster(dict.fromkeys(("n1", "n2", "n3", "n4"), Hardware(4, 4096, "2")))
    cluster.submit(min_nodes=3, tasks_per_node=4, gpus_per_node="2", memory_per_node_mib=1024)
    return cluster


def step(cluster, job="1", exact=False, overlap=False, request_id=None, **demand):
    request_id = request_id or next(REQUEST_IDS)
    request = rq.StartStep(job, "step", Demand(**demand), exact, overlap, request_id=request_id)
    return cluster.ask(request, "alice")


def open_steps(cluster):
    return list((cluster.run_of(1).steps or {}).values())


def end(cluster, which, exit_code=0):
    for part in which.parts:
        cluster.core.agents.report(part.node, [StepExited((1, 0, 1), which.number, exit_code)])
    cluster.settle()


@pytest.mark.parametrize(
    ("demand", "tasks"),
    [
        ({}, {"n1": 4, "n2": 4, "n3": 4}),
        ({"tasks": 1}, {"n1": 1}),
        ({"tasks": 4}, {"n1": 2, "n2": 1, "n3": 1}),
        ({"tasks": 4, "min_nodes": 1}, {"n1": 4}),
        ({"tasks_per_node": 1}, {"n1": 1, "n2": 1, "n3": 1}),
        ({"min_nodes": 2}, {"n1": 4, "n2": 4}),
        ({"tasks": 1, "min_nodes": 1, "nodelist": "n3"}, {"n3": 1}),
        ({"tasks": 2, "min_nodes": 2, "nodelist": "n3"}, {"n1": 1, "n3": 1}),
        ({"tasks": 2, "exclude": "n1"}, {"n2": 1, "n3": 1}),
        ({"tasks": 3, "cpus_per_task": 4}, {"n1": 1, "n2": 1, "n3": 1}),
    ],
    ids=str,
)
def test_what_a_step_leaves_open_comes_from_its_job(cluster, demand, tasks):
    assert step(cluster, **demand).details["tasks"] == tasks


@pytest.mark.parametrize(
    ("demand", "message"),
    [
        ({"tasks": 13}, "more processors"),
        ({"tasks": 10**9}, "more processors"),
        ({"min_nodes": 4}, "more processors"),
        ({"tasks": 1, "cpus_per_task": 5}, "more processors"),
        ({"gpus": "7"}, "GPUs"),
        ({"memory_per_node_mib": 2048}, "memory"),
        ({"nodelist": "n4"}, "does not have n4"),
        ({"constraint": "a"}, "describes a job"),
        ({"gres": "fpga"}, "only for GPUs"),
    ],
    ids=str,
)
def test_a_step_that_could_never_fit_is_refused_for_good(cluster, demand, message):
    reply = step(cluster, **demand)
    assert message in reply.error
    assert not reply.busy


def test_a_step_holds_whole_nodes_unless_it_is_exact_or_overlaps(cluster):
    assert not step(cluster, tasks=3).error
    assert step(cluster, tasks=1, exact=True).busy
    assert not step(cluster, overlap=True).error
    end(cluster, open_steps(cluster)[0], 7)
    assert cluster.events_of(ev.StepEnded)[0].exit_code == 7
    assert [step(cluster, tasks=1, exact=True).busy for _ in range(13)] == [False] * 12 + [True]


def test_steps_that_ask_for_gpus_get_different_ones(cluster):
    replies = [step(cluster, tasks=1, exact=True, gpus="1") for _ in range(7)]
    assert [reply.busy for reply in replies] == [False] * 6 + [True]
    assert (
        len({(each.parts[0].node, each.parts[0].gpu_devices) for each in open_steps(cluster)}) == 6
    )


def test_a_repeated_request_gives_the_same_step_and_nodes_are_told_again(cluster):
    first = step(cluster, request_id="r", tasks=3).details
    cluster.restart()
    assert step(cluster, request_id="r", tasks=3).details == first
    launches = [each for orders in cluster.agents["n3"].orders for each in orders.steps]
    assert [(each.step.number, each.first_rank, each.node_rank) for each in launches] == [
        (0, 2, 2)
    ] * 2


def test_only_a_running_job_has_steps_and_an_arrays_id_names_its_last_task(cluster):
    array = cluster.submit(array="0-1")
    assert step(cluster, str(array)).details["job"] == f"{array}_1"
    assert step(cluster, str(array + 1)).details["job"] == f"{array}_0"
    assert "not running" in step(cluster, str(cluster.submit(hold=True))).error


@pytest.mark.parametrize("seed", range(20))
def test_steps_never_hold_more_than_their_job(cluster, seed):
    rng = random.Random(seed)
    choices = {
        "tasks": range(1, 8),
        "min_nodes": (1, 2, 3),
        "cpus_per_task": (1, 2),
        "tasks_per_node": (1, 3),
        "gpus": "123",
        "gpus_per_task": "1",
        "gpus_per_node": "12",
        "nodelist": ("n2", "n[1,3]"),
    }
    for _ in range(60):
        demand = {name: rng.choice(each) for name, each in choices.items() if rng.random() < 0.25}
        if tasks := (step(cluster, exact=rng.random() < 0.7, **demand).details or {}).get("tasks"):
            assert sum(tasks.values()) == demand.get("tasks", sum(tasks.values()))
        parts = [part for each in open_steps(cluster) for part in each.parts]
        cpus = Counter()
        for part in parts:
            assert 0 < part.tasks <= part.cpus
            cpus[part.node] += part.cpus
        assert max(cpus.values(), default=0) <= 4
        devices = [(part.node, each) for part in parts for each in part.gpu_devices or ()]
        assert len(devices) == len(set(devices))
        if parts and rng.random() < 0.4:
            end(cluster, rng.choice(open_steps(cluster)))
