import random

import pytest

from rota.events import requests as rq
from rota.events import types as ev
from rota.projections import ranges
from rota.projections.arrays import parse_indices
from rota.projections.snapshots import encode_snapshot
from tests.core.harness import Cluster


def indices_started(cluster):
    return [event.index for event in cluster.events_of(ev.JobAllocated)]


@pytest.mark.parametrize(
    ("array", "indices"),
    [
        ("0-15:4", [0, 4, 8, 12]),
        ("9,1-3,5", [1, 2, 3, 5, 9]),
        ("0-4:2,1-3", [0, 1, 2, 3, 4]),
        ("7", [7]),
    ],
)
def test_lists_ranges_and_steps_combine(array, indices):
    cluster = Cluster({"n1": 8})
    cluster.submit(array=array)
    assert indices_started(cluster) == indices


@pytest.mark.parametrize("array", ["3-1", "0-5:0", "1,", "-1", "a", "1:2", "0-1001", " "])
def test_bad_indices_are_refused(array):
    assert Cluster(jobs={"max_array_size": 1001}).refusal(array=array).field == "array"


def test_tasks_start_in_order_as_far_as_there_is_room():
    cluster = Cluster({"n1": 3})
    job = cluster.submit(array="0-9")
    assert cluster.states_of(job) == ["RUNNING"] * 3 + ["PENDING"] * 7


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])
def test_a_throttle_limits_the_array_and_nobody_else(policy):
    cluster = Cluster({"n1": 8}, scheduler={"policy": policy})
    job = cluster.submit(array="0-15", throttle=4)
    assert cluster.state_of(cluster.submit()) == "RUNNING"
    cluster.finish(f"{job}_1")
    assert cluster.state.jobs[job].running == (0, 1, 2, 5)
    cluster.update(job, throttle=6)
    assert cluster.state.jobs[job].running == (0, 1, 2, 7)
    assert cluster.refusal(throttle=2).field == "throttle"


def test_a_selection_touches_only_its_tasks():
    cluster = Cluster({"n1": 1})
    job = cluster.submit(array="0-20:2", hold=True, runs_for=1)
    cluster.cancel(f"{job}_[0-5]")
    cluster.release(f"{job}_[0-20:4]")
    cluster.hold(f"{job}_16")
    cluster.advance(60)
    assert indices_started(cluster) == [8, 12, 20]
    assert cluster.state.jobs[job].label(cluster.state.jobs[job].pending) == "1_[6,10,14-18:2]"


@pytest.mark.parametrize(
    ("selection", "problem"),
    [("1_3", "no task 3"), ("4_0", "not an array"), ("5", "no job 5"), ("1_[", "invalid job id")],
)
def test_a_selection_of_nothing_is_refused(selection, problem):
    cluster = Cluster()
    cluster.submit(array="0-2"), cluster.submit()
    assert problem in cluster.ask(rq.Cancel(selection)).error


def test_the_tasks_of_an_array_are_updated_together():
    cluster = Cluster()
    job = cluster.submit(array="0-9", hold=True)
    assert f"update job {job}" in cluster.ask(rq.Update(f"{job}_1", {"nice": 1})).error


def test_lowering_the_largest_size_does_not_freeze_an_accepted_array():
    cluster = Cluster()
    job = cluster.submit(array="0-99", hold=True)
    cluster.configure(jobs={"max_array_size": 10})
    cluster.update(job, nice=1)
    assert cluster.state.jobs[job].spec.nice == 1


def test_a_million_tasks_stay_ranges():
    cluster = Cluster()
    job = cluster.submit(array="0-999999", runs_for=1)
    follower = cluster.submit(array="0-999999", dependency=f"aftercorr:{job}", hold=True)
    cluster.hold(f"{job}_[1000-499999]")
    cluster.cancel(f"{job}_[400000-899999]")
    cluster.requeue(f"{job}_[800000-899999]")
    cluster.advance(5)
    cluster.cancel(job)
    assert cluster.state.jobs[follower].doomed == (20, 10**6)
    assert len(cluster.events) < 150
    assert len(encode_snapshot(cluster.state)) < 2000


def random_set(rng):
    density = rng.random()
    return {value for value in range(30) if rng.random() < density}


def as_ranges(values):
    return tuple(edge for edge in range(200) if (edge in values) != (edge - 1 in values))


def test_ranges_agree_with_sets():
    rng = random.Random(0)
    for _ in range(500):
        one, other = random_set(rng), random_set(rng)
        first, second = as_ranges(one), as_ranges(other)
        assert list(ranges.members(first)) == sorted(one)
        assert ranges.size(first) == len(one)
        assert {value for value in range(-1, 32) if ranges.contains(first, value)} == one
        assert ranges.union(first, second) == as_ranges(one | other)
        assert ranges.subtract(first, second) == as_ranges(one - other)
        assert ranges.intersect(first, second) == as_ranges(one & other)
        start, stop = sorted(rng.sample(range(32), 2))
        assert ranges.window(first, start, stop) == as_ranges(one & set(range(start, stop)))


def random_indices(rng):
    spans = [
        (first := rng.randrange(60), first + rng.randrange(25), rng.randint(1, 7))
        for _ in range(rng.randint(1, 3))
    ]
    values = {index for first, last, step in spans for index in range(first, last + 1, step)}
    return ",".join("{}-{}:{}".format(*span) for span in spans), sorted(values)


def test_indices_agree_with_lists():
    rng = random.Random(0)
    for _ in range(500):
        (text, values), (wanted_text, wanted) = random_indices(rng), random_indices(rng)
        indices = parse_indices(text)
        assert [indices.index_at(position) for position in range(indices.size)] == values
        positions = indices.positions_of(parse_indices(wanted_text).spans)
        assert positions == as_ranges({at for at, index in enumerate(values) if index in wanted})
        if positions:
            spans = parse_indices(indices.format(positions)).spans
            assert [index for span in spans for index in span] == sorted({*values} & {*wanted})
