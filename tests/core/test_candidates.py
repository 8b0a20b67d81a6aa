"""The ways in which a job may run, and the order in which they are tried."""

import pytest

from rota.engine.scheduler.passes import Pass
from rota.events.model import Trigger
from tests.core.harness import DAY, HOUR, Cluster

POLICIES = ["fifo", "easy", "backfill", "responsive"]


def line(cluster):
    scheduler = cluster.core.scheduler
    reading = Pass(scheduler, Trigger.ON_DEMAND, cluster.now_us)
    entries = list(reading.cycle.queue())
    reading.close()
    return entries


def order(cluster):
    return [entry.job.id for entry in line(cluster)]


def factors(cluster, job):
    entry = next(entry for entry in line(cluster) if entry.job.id == job)
    ranking = cluster.core.scheduler.indexes.queue.ranking
    return ranking.factors(entry.job, entry.candidate, entry.group.initial_priority)


def stalled(*arguments, **config):
    cluster = Cluster(*arguments, **config)
    cluster.schedules = False
    return cluster


def test_one_candidate_for_each_partition_qos_reservation_and_preference():
    cluster = stalled(
        nodes=[{"names": "n1", "features": ["x"]}],
        partitions=[{"name": "a"}, {"name": "b"}],
        qos=[{"name": "q1"}, {"name": "q2"}],
    )
    cluster.reserve("r", magnetic=True)
    cluster.submit(partitions=["a", "b"], qos=["q1", "q2"], prefer="x")
    candidates = [entry.candidate for entry in line(cluster)]
    ways = {(c.partition.name, c.qos.name, bool(c.reservation), c.preferred) for c in candidates}
    assert len(candidates) == len(ways) == 16
    assert [each.preferred for each in candidates] == ([True] * 4 + [False] * 4) * 2


def test_a_reservation_beats_a_tier_and_a_tier_beats_priority():
    cluster = stalled(partitions=[{"name": "low"}, {"name": "high", "tier": 2}])
    cluster.reserve("r")
    j1 = cluster.submit(nice=0)
    j2 = cluster.submit(nice=890, partitions=["high"])
    j3 = cluster.submit(nice=895, reservations=["r"])
    assert order(cluster) == [j3, j2, j1]


def test_an_expedited_requeue_beats_everything():
    cluster = Cluster({"n1": 1}, partitions=[{"name": "low"}, {"name": "high", "tier": 2}])
    first = cluster.submit()
    cluster.submit("root", partitions=["high"], nice=-1000)
    cluster.requeue(first, expedite=True)
    assert cluster.started == [first, first]


@pytest.mark.parametrize("policy", POLICIES)
def test_nice_goes_before_the_order_of_submission(policy):
    cluster = stalled(scheduler={"policy": policy})
    for nice in (10, 5, 0, 5):
        cluster.submit(nice=nice)
    assert order(cluster) == [3, 2, 4, 1]


@pytest.mark.parametrize("listed", [["a", "b"], ["b", "a"]])
def test_the_order_of_a_list_of_partitions_does_not_matter(listed):
    cluster = Cluster(partitions=[{"name": "a"}, {"name": "b", "priority": 1}])
    assert cluster.run_of(cluster.submit(partitions=listed)).partition == "b"
    cluster.configure(partitions=[{"name": "a"}, {"name": "b"}])
    assert cluster.run_of(cluster.submit(partitions=listed)).partition == "a"


def test_the_best_qos_is_tried_first_and_each_has_its_own_limits():
    qos = [{"name": "low"}, {"name": "high", "priority": 5, "max_running_per_user": 1}]
    cluster = Cluster(qos=qos)
    jobs = [cluster.submit(qos=["low", "high"]) for _ in range(2)]
    assert [cluster.run_of(job).qos for job in jobs] == ["high", "low"]


@pytest.mark.parametrize("policy", POLICIES)
def test_the_first_candidate_that_can_start_wins(policy):
    partitions = [{"name": "a", "nodes": "n1", "tier": 2}, {"name": "b", "nodes": "n2"}]
    cluster = Cluster({"n1": 1, "n2": 2}, partitions=partitions, scheduler={"policy": policy})
    jobs = [cluster.submit(partitions=["a", "b"]) for _ in range(2)]
    assert [cluster.run_of(job).partition for job in jobs] == ["a", "b"]
    assert cluster.started == jobs


@pytest.mark.parametrize("policy", ["easy", "backfill"])
def test_a_job_is_not_held_up_by_its_own_slot_in_another_partition(policy):
    cluster = Cluster(
        {"n1": 1, "n2": 1},
        partitions=[{"name": "a", "nodes": "n1", "tier": 2}, {"name": "b", "nodes": "n2"}],
        licenses={"matlab": 1},
        scheduler={"policy": policy},
    )
    cluster.submit(time_limit_s=60)
    job = cluster.submit(partitions=["a", "b"], licenses="matlab", time_limit_s=HOUR)
    assert cluster.state_of(job) == "RUNNING"


def test_the_room_that_a_started_job_was_promised_elsewhere_goes_to_others():
    partitions = [{"name": "a", "nodes": "n1", "tier": 2}, {"name": "b", "nodes": "n2"}]
    cluster = Cluster({"n1": 2, "n2": 2}, partitions=partitions)
    cluster.submit(time_limit_s=60)
    with cluster.together():
        cluster.submit(partitions=["a", "b"], cpus_per_task=2, time_limit_s=HOUR)
        behind = cluster.submit(time_limit_s=HOUR)
    assert cluster.state_of(behind) == "RUNNING"


def test_priority_is_the_sum_of_weighted_factors():
    cluster = stalled(
        priority={"age": 700, "size": 400, "partition": 200, "qos": 100, "fair_share": 50},
        partitions=[{"name": "a", "priority": 1}, {"name": "b", "priority": 4}],
        qos=[{"name": "normal", "priority": 3}],
    )
    job = cluster.submit(cpus_per_task=2, nice=7)
    cluster.advance(DAY)
    assert factors(cluster, job) == {
        "age": 100,
        "size": 200,
        "partition": 50,
        "qos": 100,
        "fair_share": 50,
        "nice": -7,
        "policy": 0,
    }
    cluster.advance(30 * DAY)
    assert factors(cluster, job)["age"] == 700


@pytest.mark.parametrize("wait", [{"hold": True}, {"dependency": "afterany:1"}])
def test_age_accrues_only_while_a_job_is_free_to_start(wait):
    cluster = stalled()
    cluster.submit(hold=True)
    late, early = cluster.submit(**wait), cluster.submit()
    cluster.advance(DAY)
    cluster.cancel(1)
    cluster.release(late)
    assert factors(cluster, late)["age"] == 0
    assert order(cluster) == [early, late]


def test_whoever_has_used_less_goes_first_and_usage_decays():
    cluster = Cluster(priority={"half_life_days": 1})
    cluster.submit("alice", cpus_per_task=4, runs_for=4 * HOUR)
    cluster.advance(3 * DAY)
    cluster.submit("bob", cpus_per_task=4, runs_for=HOUR)
    cluster.advance(2 * HOUR)
    cluster.schedules = False
    bob, alice, carol = (cluster.submit(user) for user in ("bob", "alice", "carol"))
    assert order(cluster) == [carol, alice, bob]


def test_a_running_job_counts_against_its_owner():
    cluster = Cluster()
    cluster.submit("alice", cpus_per_task=4)
    cluster.advance(HOUR)
    alice, bob = cluster.submit("alice"), cluster.submit("bob")
    assert order(cluster) == [bob, alice]


def test_accounts_are_measured_against_their_shares():
    cluster = Cluster(
        accounts=[
            {"name": "big", "shares": 3, "users": ["alice"]},
            {"name": "small", "users": ["bob"]},
        ]
    )
    cluster.submit("alice", cpus_per_task=3, runs_for=HOUR)
    cluster.submit("bob", runs_for=HOUR)
    cluster.advance(2 * HOUR)
    cluster.schedules = False
    jobs = [cluster.submit("alice"), cluster.submit("bob")]
    assert [factors(cluster, job)["fair_share"] for job in jobs] == [500, 500]


def test_a_user_answers_for_what_their_account_has_used():
    cluster = Cluster(
        accounts=[
            {"name": "science"},
            {"name": "physics", "parent": "science", "users": ["alice"]},
            {"name": "biology", "parent": "science", "users": ["bob"]},
            {"name": "arts", "users": ["carol"]},
        ]
    )
    cluster.submit("alice", runs_for=HOUR)
    cluster.advance(2 * HOUR)
    cluster.schedules = False
    alice, bob, carol = (cluster.submit(user) for user in ("alice", "bob", "carol"))
    assert order(cluster) == [carol, bob, alice]
