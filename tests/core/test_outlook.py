"""Reasons, explanations and expected starts, against what the scheduler then does."""

import random

import pytest

from rota.engine.outlook.forecast import waiting_reason
from rota.engine.outlook.why import explain
from rota.events.config import PartitionConfig, QosConfig, SchedulerConfig
from rota.events.model import Hardware
from tests.core.harness import HOUR, Cluster, at

outlook, why = Cluster.outlook, Cluster.why


def test_the_tasks_of_an_array_share_the_reason_of_the_first_that_was_turned_down():
    cluster = Cluster({"n1": 3})
    array, behind = cluster.submit(array="0-9"), cluster.submit()
    assert cluster.state.jobs[array].label(cluster.state.jobs[array].pending) == "1_[3-9]"
    assert outlook(cluster).reasons() == {array: "Resources", behind: "Priority"}


def test_each_kind_of_wait_has_its_reason():
    cluster = Cluster(
        {"n1": 4},
        partitions=(PartitionConfig("main"), PartitionConfig("shut", state="down")),
        qos=(QosConfig("normal"), QosConfig("one", max_running_per_user=1)),
    )
    cluster.submit(qos=("one",))
    capped = [cluster.submit(qos=("one",)) for _ in range(2)]
    shut = cluster.submit(partitions=("shut",))
    either = cluster.submit(partitions=("shut", "main"), cpus_per_task=4)
    assert outlook(cluster).reasons() == {
        **dict.fromkeys(capped, "QOSMaxJobsPerUserLimit"),
        shut: "PartitionDown",
        either: "Resources",
    }
    assert why(cluster, either).obstacles[:3] == [
        "partition main: 1 node is full (n1): short of CPUs",
        "partition shut: partition shut is down",
        "partition shut: 1 node is full (n1): short of CPUs",
    ]


def test_a_throttled_array_says_so():
    cluster = Cluster({"n1": 4})
    job = cluster.submit(array="0-3", throttle=1)
    assert waiting_reason(cluster.state.jobs[job], 1, cluster.now_us) == "JobArrayTaskLimit"
    assert why(cluster, job).obstacles == ["the array's throttle is 1, and it has 1 task running"]


def test_every_obstacle_is_given_at_once():
    cluster = Cluster({"n1": 1, "n2": 1, "n3": 1})
    cluster.disconnect("n3")
    cluster.reserve("theirs", "n2", users=("bob",))
    running = cluster.submit()
    job = cluster.submit(hold=True, dependency=f"afterok:{running}", begin_us=at(60))
    found = why(cluster, job)
    beginnings = ["it is held", "it waits for afterok:1 (running)", "it may not begin before"]
    beginnings += ["1 node is away (n3)", "1 node is reserved by theirs", "1 node is full (n1)"]
    assert [
        text[: len(each)] for text, each in zip(found.obstacles, beginnings, strict=True)
    ] == beginnings
    assert (found.reason, found.expected_start_us) == ("JobHeldUser", None)


def test_no_time_is_promised_behind_a_job_without_a_limit():
    cluster = Cluster({"n1": 1})
    cluster.submit()
    found = why(cluster, cluster.submit())
    assert (found.expected_start_us, found.in_the_way) == (None, ["1"])
    assert "no time limit" in found.obstacles[-1]


@pytest.mark.parametrize("policy", ["fifo", "backfill"])
@pytest.mark.parametrize("seed", range(10))
def test_expected_starts_come_true_when_jobs_run_to_their_limits(policy, seed):
    chance = random.Random(seed)
    cluster = Cluster(dict.fromkeys(("n1", "n2", "n3"), 4), scheduler=SchedulerConfig(policy))
    for _ in range(20):
        demand = {"min_nodes": chance.choice((1, 1, 2, 3)), "cpus_per_task": chance.randint(1, 4)}
        cluster.submit(time_limit_s=60 * chance.randint(1, 30), **demand)
    expected = outlook(cluster).expected_starts()
    assert expected.keys() == {job.id for job in cluster.state.jobs.values() if job.pending}
    assert {job: why(cluster, job).expected_start_us for job in expected} == expected
    cluster.advance(20 * HOUR)
    assert {job: cluster.run_of(job).allocated_us for job in expected} == expected


def test_only_jobs_that_hold_what_it_lacks_are_in_its_way():
    cluster = Cluster({"n1": Hardware(8, 1000, "2")})
    with_gpus = cluster.submit(gpus="2", time_limit_s=600)
    cluster.submit(time_limit_s=180)
    assert why(cluster, cluster.submit(gpus="1", time_limit_s=300)).in_the_way == [str(with_gpus)]
    later = why(cluster, cluster.submit(begin_us=at(HOUR)))
    assert (later.in_the_way, later.expected_start_us) == ([], at(HOUR))


def test_a_deadline_that_will_be_missed_is_an_obstacle():
    cluster = Cluster({"n1": 1})
    cluster.submit(time_limit_s=600)
    found = why(cluster, cluster.submit(time_limit_s=300, deadline_us=at(480)))
    assert found.expected_start_us is None
    assert found.obstacles[-1].endswith("it would then end as DEADLINE")


def test_a_later_task_is_expected_after_the_earlier_ones():
    cluster = Cluster({"n1": 1})
    job = cluster.submit(array="0-5", time_limit_s=300)
    cluster.hold(f"{job}_2")
    view = outlook(cluster)
    found = explain(view, view.state.jobs[job], (5, 6))
    assert (found.obstacles[-1], found.expected_start_us) == (
        "it comes after 3 tasks of its array",
        at(1200),
    )
    view = outlook(cluster)
    held = explain(view, view.state.jobs[job], (2, 3))
    assert (held.obstacles[0], held.position) == ("it is held; `rota release 1_2` lets it go", None)


def test_all_means_all_in_a_partitions_lists():
    everyone = ("all",)
    partition = PartitionConfig("main", "all", users=everyone, accounts=everyone, qos=everyone)
    cluster = Cluster({"n1": 1}, partitions=(partition,))
    assert cluster.state_of(cluster.submit()) == "RUNNING"


def test_maintenance_over_a_jobs_own_reservation_is_named():
    cluster = Cluster({"n1": 1})
    cluster.reserve("own", start=HOUR)
    cluster.reserve("repairs", start=HOUR, maintenance=True)
    found = why(cluster, cluster.submit(reservations=["own"], time_limit_s=60))
    assert "reserved by repairs" in found.obstacles[1]


def test_a_repeating_reservation_says_what_limit_would_fit():
    cluster = Cluster({"n1": 1})
    cluster.reserve("daily", start=HOUR, repeat="daily")
    cluster.reserve("weekly", start=3 * HOUR, repeat="weekly")
    assert cluster.refusal().error.endswith(
        "by daily, so it needs a time limit of at most 23:00:00"
    )
