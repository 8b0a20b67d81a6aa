"""Begin times, deadlines, minimum times and CompleteWait."""

import pytest

from tests.core.harness import DAY, HOUR, MINUTE, Cluster, at


def test_a_job_starts_at_its_begin_time_also_after_a_restart():
    cluster = Cluster()
    job = cluster.submit(begin_us=at(HOUR))
    cluster.restart()
    cluster.advance(DAY)
    assert cluster.start_of(job) == HOUR


@pytest.mark.parametrize("moved_to", [MINUTE, 2 * HOUR])
def test_a_begin_time_can_be_moved(moved_to):
    cluster = Cluster()
    job = cluster.submit(begin_us=at(HOUR))
    cluster.update(job, begin_us=at(moved_to))
    cluster.advance(DAY)
    assert cluster.start_of(job) == moved_to


def test_a_met_dependency_or_a_release_does_not_lift_a_begin_time():
    cluster = Cluster()
    cluster.submit(runs_for=10)
    job = cluster.submit(begin_us=at(HOUR), dependency="afterok:1", hold=True)
    cluster.advance(MINUTE)
    cluster.release(job)
    cluster.advance(DAY)
    assert cluster.start_of(job) == HOUR


def due_at_noon(busy_until):
    cluster = Cluster({"n1": 1})
    cluster.submit(runs_for=busy_until)
    job = cluster.submit(time_limit_s=3 * HOUR, time_min_s=HOUR, deadline_us=at(12 * HOUR))
    cluster.advance(11 * HOUR + MINUTE)
    return cluster, job


@pytest.mark.parametrize(
    ("start", "minutes"), [(HOUR, 180), (10 * HOUR, 120), (10 * HOUR + 1, 119), (11 * HOUR, 60)]
)
def test_a_limit_is_cut_to_the_whole_minutes_before_the_deadline(start, minutes):
    cluster, job = due_at_noon(start)
    assert cluster.run_of(job).time_limit_s == minutes * MINUTE


def test_a_job_that_can_no_longer_meet_its_deadline_ends_without_running():
    cluster, job = due_at_noon(11 * HOUR + 1)
    assert (cluster.state_of(job), cluster.started) == ("DEADLINE", [1])


def test_without_a_minimum_the_whole_limit_must_fit_even_for_a_held_job():
    cluster = Cluster()
    job = cluster.submit(time_limit_s=HOUR, deadline_us=at(3 * HOUR), hold=True)
    cluster.restart()
    cluster.advance(2 * HOUR)
    assert cluster.state_of(job) == "PENDING"
    cluster.advance(1)
    assert cluster.state_of(job) == "DEADLINE"


@pytest.mark.parametrize(
    ("limits", "deadline", "granted"),
    [
        ({}, 2 * HOUR, 2 * HOUR),
        ({}, 500 * DAY, 365 * DAY),
        ({"max_time_s": DAY}, 2 * HOUR, 2 * HOUR),
        ({"max_time_s": DAY}, 2 * DAY, DAY),
        ({"max_time_s": DAY, "default_time_s": HOUR}, 2 * HOUR, HOUR),
    ],
)
def test_without_a_limit_the_partitions_is_cut_to_the_deadline(limits, deadline, granted):
    cluster = Cluster(partitions=[{"name": "main", **limits}])
    assert cluster.run_of(cluster.submit(deadline_us=at(deadline))).time_limit_s == granted


@pytest.mark.parametrize(
    "times",
    [
        {"deadline_us": 0},
        {"deadline_us": at(HOUR - 1), "time_limit_s": HOUR},
        {"deadline_us": at(HOUR), "time_limit_s": HOUR, "begin_us": at(1)},
    ],
)
def test_a_deadline_that_cannot_be_met_is_refused(times):
    assert Cluster().refusal(**times).field == "deadline_us"


def test_a_deadline_ends_only_the_tasks_that_are_still_pending():
    cluster = Cluster({"n1": 1})
    job = cluster.submit(array="0-3", time_limit_s=HOUR, deadline_us=at(2 * HOUR))
    cluster.advance(HOUR + 1)
    assert cluster.states_of(job) == ["TIMEOUT", "RUNNING", "DEADLINE", "DEADLINE"]


def test_a_deadline_holds_for_a_job_that_has_lost_its_partition():
    cluster = Cluster()
    job = cluster.submit(hold=True, time_limit_s=HOUR, deadline_us=at(2 * HOUR))
    cluster.configure(partitions=[{"name": "other"}])
    cluster.advance(HOUR + 1)
    assert cluster.state_of(job) == "DEADLINE"


@pytest.mark.parametrize("policy", ["easy", "backfill"])
@pytest.mark.parametrize("in_the_way", ["job", "reservation"])
def test_a_minimum_time_lets_a_job_shrink_into_a_gap(policy, in_the_way):
    cluster = Cluster({"n1": 3}, scheduler={"policy": policy})
    cluster.submit(time_limit_s=90 * MINUTE)
    if in_the_way == "job":
        cluster.submit(cpus_per_task=3)
    else:
        cluster.reserve("r", start=90 * MINUTE)
    too_long = cluster.submit(time_limit_s=240 * MINUTE, time_min_s=100 * MINUTE)
    shrunk = cluster.submit(time_limit_s=240 * MINUTE, time_min_s=60 * MINUTE)
    assert cluster.state_of(too_long) == "PENDING"
    assert cluster.run_of(shrunk).time_limit_s == 90 * MINUTE


def test_a_minimum_time_costs_nothing_where_there_is_room():
    cluster = Cluster()
    assert cluster.run_of(cluster.submit(time_limit_s=DAY, time_min_s=60)).time_limit_s == DAY
    assert cluster.run_of(cluster.submit(time_min_s=60)).time_limit_s is None
    assert cluster.refusal(time_limit_s=59, time_min_s=60).field == "time_min_s"


def completing_at_100(policy, **scheduler):
    cluster = Cluster(
        {"n1": 2, "n2": 1, "n3": 1},
        scheduler={"policy": policy, **scheduler},
        partitions=[
            {"name": "a", "nodes": "n1"},
            {"name": "overlapping", "nodes": "n[1-2]"},
            {"name": "apart", "nodes": "n3"},
        ],
    )
    cluster.agents["n1"].obeys_stop = False
    cluster.submit()
    cluster.advance(100)
    cluster.cancel(1)
    return cluster


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])
class TestCompleteWait:
    def test_starts_resume_when_the_job_is_gone(self, policy):
        cluster = completing_at_100(policy, complete_wait_s=32)
        job = cluster.submit(partitions=["apart"])
        cluster.advance(10)
        cluster.finish(1)
        assert cluster.start_of(job) == 110

    @pytest.mark.parametrize("restarts", [False, True])
    def test_starts_resume_after_the_wait_if_the_job_hangs(self, policy, restarts):
        cluster = completing_at_100(policy, complete_wait_s=32)
        if restarts:
            cluster.restart()
        job = cluster.submit(partitions=["apart"])
        cluster.advance(60)
        assert 132 < cluster.start_of(job) < 132.001

    def test_the_pause_can_be_narrowed_to_partitions_that_share_nodes(self, policy):
        cluster = completing_at_100(policy, complete_wait_s=32, reduce_completing_frag=True)
        jobs = [cluster.submit(partitions=[name]) for name in ("a", "overlapping", "apart")]
        assert [cluster.state_of(job) for job in jobs] == ["PENDING", "PENDING", "RUNNING"]

    def test_it_is_off_by_default_but_a_completing_job_keeps_its_room(self, policy):
        cluster = completing_at_100(policy)
        job = cluster.submit(array="0-1")
        cluster.advance(HOUR)
        assert cluster.states_of(job) == ["RUNNING", "PENDING"]
