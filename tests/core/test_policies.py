"""What fifo, easy and backfill let past a job that waits."""

import pytest

from rota.events.model import Hardware
from tests.core.harness import DAY, HOUR, MINUTE, Cluster


def with_policy(policy, machines=None, **config):
    return Cluster(machines, scheduler={"policy": policy}, **config)


@pytest.mark.parametrize(
    ("policy", "limit_s", "state"),
    [
        ("fifo", 1, "PENDING"),
        ("easy", HOUR, "RUNNING"),
        ("easy", HOUR + 1, "PENDING"),
        ("backfill", HOUR, "RUNNING"),
        ("backfill", HOUR + 1, "PENDING"),
    ],
)
def test_a_job_passes_only_if_it_ends_in_time(policy, limit_s, state):
    cluster = with_policy(policy)
    cluster.submit(cpus_per_task=3, time_limit_s=HOUR)
    cluster.submit(cpus_per_task=4)
    assert cluster.state_of(cluster.submit(time_limit_s=limit_s)) == state


@pytest.mark.parametrize(("policy", "state"), [("easy", "RUNNING"), ("backfill", "PENDING")])
def test_only_backfill_protects_the_second_in_line(policy, state):
    cluster = with_policy(policy)
    for cpus in (3, 3, 4):
        cluster.submit(cpus_per_task=cpus, time_limit_s=HOUR)
    assert cluster.state_of(cluster.submit(time_limit_s=DAY)) == state


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])
def test_a_blocked_partition_does_not_hold_up_another(policy):
    partitions = [{"name": "a", "nodes": "n1"}, {"name": "b", "nodes": "n2"}]
    cluster = with_policy(policy, {"n1": 1, "n2": 1}, partitions=partitions)
    cluster.submit(array="0-5")
    assert cluster.state_of(cluster.submit(partitions=["b"])) == "RUNNING"


@pytest.mark.parametrize("policy", ["easy", "backfill"])
def test_licences_are_promised_like_nodes(policy):
    cluster = with_policy(policy, licenses={"matlab": 2})
    cluster.submit(licenses="matlab", time_limit_s=HOUR)
    cluster.submit(licenses="matlab:2")
    long = cluster.submit(licenses="matlab", time_limit_s=DAY)
    short = cluster.submit(licenses="matlab", time_limit_s=HOUR)
    assert [cluster.state_of(long), cluster.state_of(short)] == ["PENDING", "RUNNING"]


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])
@pytest.mark.parametrize("limit_s", [None, 10 * MINUTE])
@pytest.mark.parametrize("someone_awaits_a_reservation", [False, True])
def test_a_stream_of_small_jobs_does_not_starve_a_wide_one(
    policy, limit_s, someone_awaits_a_reservation
):
    settings = {"responsive": {"min_patience_s": 2 * MINUTE}} if policy == "responsive" else {}
    cluster = with_policy(policy, {"n1": 2, "n2": 2}, priority={"fair_share": 0}, settings=settings)
    if someone_awaits_a_reservation:
        cluster.reserve("r", start=2000 * DAY)
        cluster.submit(reservations=["r"], time_limit_s=60)
    wide = None
    for minute in range(20):
        cluster.submit(time_limit_s=limit_s, runs_for=3 * MINUTE)
        cluster.advance(MINUTE)
        if minute == 5:
            wide = cluster.submit(tasks=4, time_limit_s=limit_s, runs_for=MINUTE)
    assert cluster.state_of(wide) == "COMPLETED"


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])
def test_a_job_that_waits_for_an_absent_node_holds_nobody_up(policy):
    cluster = with_policy(policy, {"n1": 1, "n2": 1})
    cluster.disconnect("n2")
    cluster.submit(min_nodes=2)
    assert cluster.state_of(cluster.submit()) == "RUNNING"


def test_a_plan_that_would_reach_past_the_calendar_is_cut_short():
    cluster = Cluster({"n1": 2, "n2": 1})
    cluster.reserve("r", "n2", start=HOUR, repeat="weekly")
    cluster.submit(time_limit_s=HOUR)
    with cluster.together():
        for less in range(4):
            cluster.submit(
                array="0-99", tasks=2, exclusive=True, max_nodes=1, time_limit_s=10**9 - less
            )
        cluster.submit(tasks=3, time_limit_s=HOUR)
        short = cluster.submit(time_limit_s=60)
    assert cluster.errors == []
    assert cluster.state_of(short) == "RUNNING"


def test_a_gpu_of_any_type_is_planned_for_when_one_device_stays_free():
    cluster = Cluster({"g1": Hardware(4, 4096, "a100:1,v100:1"), "n1": 1}, licenses={"matlab": 1})
    cluster.submit(gres="gpu:a100", licenses="matlab", time_limit_s=HOUR)
    cluster.submit(gres="gpu:v100", licenses="matlab", time_limit_s=HOUR)
    # Some GPU is free all along, but first one and then the other.
    any_type = cluster.submit(gres="gpu", cpus_per_task=3, time_limit_s=2 * HOUR)
    cluster.submit(nodelist="g1", time_limit_s=DAY)
    cluster.advance(HOUR)
    assert cluster.start_of(any_type) == HOUR


def test_a_slot_may_fill_a_gap_exactly():
    cluster = Cluster()
    for cpus, limit_s in [(2, HOUR), (1, 2 * HOUR), (4, HOUR), (3, HOUR)]:
        cluster.submit(cpus_per_task=cpus, time_limit_s=limit_s)
    assert cluster.state_of(cluster.submit(time_limit_s=90 * MINUTE)) == "PENDING"
