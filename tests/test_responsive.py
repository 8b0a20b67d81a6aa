"""The policy `responsive`: on small made-up clusters, and against EASY on two real traces."""

from statistics import geometric_mean

import msgspec
import pytest

from rota.engine.discovery import load
from rota.engine.policies.responsive import Responsive
from rota.engine.policies.responsive.experience import estimate_run_s
from rota.engine.simulator.run import simulate
from rota.engine.simulator.setup import pool
from rota.engine.simulator.swf import read_trace
from rota.events import requests as rq
from rota.events.config import Config, SchedulerConfig
from tests.core.harness import DAY, HOUR, MINUTE, Cluster

# Mean bounded slowdown, and the longest wait in seconds.
EASY = {
    "KTH-SP2-1996-2.swf.gz": (92.6877, 262_194),
    "CTC-SP2-1996-3.1-cln.swf.gz": (48.8370, 303_954),
}
MIN_PATIENCE_S = Responsive.defaults["min_patience_s"]


def responsive(machines=None, settings=None, **config):
    return Cluster(
        machines or {"n1": 4},
        scheduler={"policy": "responsive"},
        settings={"responsive": settings or {}},
        **config,
    )


def line_of(cluster):
    scheduler = cluster.core.scheduler
    cycle = scheduler.begin(cluster.now_us)
    line = [entry.job.id for entry in scheduler.plugins.policy.order(cycle)]
    scheduler.end(cycle)
    return line


def order_of_starts(cluster, *jobs, blocked_for=MINUTE):
    """Queues jobs that each need the whole node, and gives their positions as they start."""
    cluster.submit(user="blocker", tasks=4, time_limit_s=blocked_for)
    ids = [cluster.submit(**{"tasks": 4, "time_limit_s": HOUR} | job) for job in jobs]
    cluster.advance(blocked_for + 10 * DAY)
    assert not cluster.errors
    return [ids.index(job) for job in cluster.started if job in ids]


def wait_of_wide_job_in_a_stream(cluster, runs_for, limit_s, until):
    """Narrow jobs overlap, so the node never falls idle by itself."""
    narrow = {"user": "bob", "tasks": 2, "time_limit_s": limit_s, "runs_for": runs_for}
    cluster.submit(**narrow)
    wide = cluster.submit(tasks=4, time_limit_s=limit_s and DAY)
    while cluster.now < until and cluster.state_of(wide) == "PENDING":
        cluster.advance(runs_for / 2)
        cluster.submit(**narrow)
    assert not cluster.errors
    assert cluster.state_of(wide) == "RUNNING"
    return cluster.start_of(wide)


def test_short_job_passes_a_long_one():
    jobs = [{"time_limit_s": limit_s} for limit_s in (10 * HOUR, HOUR, MINUTE)]
    assert order_of_starts(responsive(), *jobs) == [2, 1, 0]


def test_equal_jobs_start_in_order_of_submission():
    assert order_of_starts(responsive(), {}, {}, {}, {}) == [0, 1, 2, 3]


def test_overdue_job_goes_ahead_of_a_shorter_one():
    jobs = [{"time_limit_s": 10 * HOUR}, {"time_limit_s": HOUR}]
    assert order_of_starts(responsive(), *jobs, blocked_for=MIN_PATIENCE_S) == [0, 1]


def test_min_patience_puts_off_being_overdue():
    cluster = responsive(settings={"min_patience_s": DAY})
    jobs = [{"time_limit_s": 10 * HOUR}, {"time_limit_s": HOUR}]
    assert order_of_starts(cluster, *jobs, blocked_for=MIN_PATIENCE_S) == [1, 0]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("settings", "order"), [({}, [1, 0]), ({"max_patience_s": DAY}, [0, 1])])
def test_patience_grows_where_jobs_run_and_wait_long(settings, order, restarts):
    cluster = responsive(settings=settings)
    order_of_starts(cluster, {}, blocked_for=20 * DAY)
    if restarts:
        cluster.restart()
    jobs = [{"user": "bob", "time_limit_s": limit_s} for limit_s in (4 * DAY, 2 * DAY)]
    assert order_of_starts(cluster, *jobs, blocked_for=12 * HOUR) == order


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("limit_s", [HOUR, None])
def test_history_changes_the_order(limit_s, restarts):
    cluster = responsive()
    for user, runs_for in (("slow", 50 * MINUTE), ("quick", 10 * MINUTE)):
        cluster.submit(user=user, time_limit_s=limit_s, runs_for=runs_for)
    cluster.advance(HOUR)
    if restarts:
        cluster.restart()
    jobs = [{"user": user, "time_limit_s": limit_s, "runs_for": 60} for user in ("slow", "quick")]
    assert order_of_starts(cluster, *jobs) == [1, 0]


def test_estimate_follows_the_runs_with_the_same_limit():
    quick, slow, quick_with_other_limit = (60, HOUR), (HOUR, HOUR), (120, 2 * HOUR)
    assert estimate_run_s((), HOUR) == pytest.approx(HOUR)
    assert estimate_run_s((quick,) * 16, HOUR) < 2 * MINUTE
    assert estimate_run_s((slow, quick), HOUR) < estimate_run_s(
        (slow, quick_with_other_limit), HOUR
    )


@pytest.mark.parametrize("recent", [((0, 0),), ((0, HOUR),), ((DAY, 0),), ((2 * HOUR, HOUR),)])
def test_estimate_is_positive_and_within_the_limit(recent):
    assert 0 < estimate_run_s(recent, HOUR) <= HOUR + 1e-6


def test_stream_of_short_jobs_holds_a_wide_job_back_until_it_is_overdue():
    wait = wait_of_wide_job_in_a_stream(responsive(), 20 * MINUTE, 20 * MINUTE, until=DAY)
    assert MIN_PATIENCE_S <= wait <= MIN_PATIENCE_S + 20 * MINUTE


def test_stream_of_brief_jobs_passes_an_overdue_job_but_not_for_ever():
    wait = wait_of_wide_job_in_a_stream(responsive(), MINUTE, MINUTE, until=DAY)
    assert MIN_PATIENCE_S + MINUTE < wait <= 2 * MIN_PATIENCE_S + MINUTE


def test_jobs_without_a_limit_do_not_starve_a_wide_job():
    assert wait_of_wide_job_in_a_stream(responsive(), 10 * MINUTE, None, until=DAY) < 70 * MINUTE


def test_backfilling_goes_by_the_limit_and_not_by_the_estimate():
    cluster = responsive()
    cluster.submit(user="quick", time_limit_s=DAY, runs_for=10)
    cluster.submit(tasks=2, time_limit_s=MIN_PATIENCE_S + HOUR)
    wide = cluster.submit(tasks=4, time_limit_s=DAY)
    cluster.advance(MIN_PATIENCE_S)
    might_overrun = cluster.submit(user="quick", time_limit_s=DAY, runs_for=10)
    ends_in_time = cluster.submit(time_limit_s=HOUR)
    cluster.advance(HOUR)
    assert cluster.start_of(ends_in_time) == MIN_PATIENCE_S
    assert cluster.start_of(wide) == MIN_PATIENCE_S + HOUR
    assert cluster.state_of(might_overrun) == "PENDING"


@pytest.mark.parametrize(("limit_s", "state"), [(HOUR, "RUNNING"), (DAY, "PENDING")])
def test_blocked_job_is_delayed_only_by_jobs_that_end_within_the_patience(limit_s, state):
    cluster = responsive()
    cluster.submit(tasks=2, time_limit_s=10 * MINUTE)
    cluster.submit(tasks=4, time_limit_s=HOUR)
    assert cluster.state_of(cluster.submit(time_limit_s=limit_s)) == state


@pytest.mark.parametrize(("hours", "state"), [(7, "RUNNING"), (9, "PENDING")])
def test_second_job_in_line_gets_a_slot_once_it_nears_the_longest_wait(hours, state):
    cluster = responsive(settings={"max_patience_s": MIN_PATIENCE_S})
    order_of_starts(cluster, {}, blocked_for=10 * HOUR)
    cluster.submit(tasks=2, time_limit_s=DAY)
    cluster.submit(tasks=3, time_limit_s=HOUR)
    cluster.submit(tasks=4, time_limit_s=HOUR)
    cluster.advance(hours * HOUR)
    delays_only_the_second = cluster.submit(time_limit_s=2 * DAY)
    assert cluster.state_of(delays_only_the_second) == state


def test_nodes_are_held_for_a_very_short_wide_job():
    cluster = responsive()
    cluster.submit(tasks=2, time_limit_s=HOUR)
    wide = cluster.submit(tasks=4, time_limit_s=10)
    long = cluster.submit(time_limit_s=DAY)
    cluster.advance(2 * HOUR)
    assert (cluster.start_of(wide), cluster.start_of(long)) == (HOUR, HOUR + 10)


@pytest.mark.parametrize("blocked_for", [MINUTE, DAY])
@pytest.mark.parametrize(
    ("first", "second"),
    [({"nice": 100}, {}), ({}, {"qos": ["high"]}), ({}, {"partitions": ["favoured"]})],
)
def test_priority_orders_jobs_that_are_otherwise_equal(first, second, blocked_for):
    cluster = responsive(
        qos=[{"name": "normal"}, {"name": "high", "priority": 1}],
        partitions=[{"name": "main"}, {"name": "favoured", "priority": 1}],
    )
    assert order_of_starts(cluster, first, second, blocked_for=blocked_for) == [1, 0]


def test_priority_that_every_job_has_changes_nothing():
    cluster = responsive(qos=[{"name": "normal", "priority": 5}])
    jobs = [{"time_limit_s": 10 * HOUR}, {"time_limit_s": HOUR}]
    assert order_of_starts(cluster, *jobs, blocked_for=MIN_PATIENCE_S - 1) == [1, 0]


def test_greatest_nice_puts_the_shortest_job_last():
    assert order_of_starts(responsive(), {"nice": 2**31, "time_limit_s": 10}, {}) == [1, 0]


def test_higher_tier_goes_first_and_holds_a_slot():
    cluster = responsive(partitions=[{"name": "main"}, {"name": "upper", "tier": 2}])
    cluster.submit(tasks=2, time_limit_s=MINUTE)
    upper = cluster.submit(tasks=4, time_limit_s=DAY, partitions=["upper"])
    brief = cluster.submit(time_limit_s=MINUTE + 1)
    ends_in_time = cluster.submit(time_limit_s=MINUTE)
    cluster.advance(MINUTE)
    assert (cluster.start_of(ends_in_time), cluster.start_of(upper)) == (0, MINUTE)
    assert cluster.state_of(brief) == "PENDING"


def test_expedited_job_goes_ahead_of_a_brief_one():
    cluster = responsive()
    long = cluster.submit(tasks=4, time_limit_s=DAY)
    brief = cluster.submit(tasks=4, time_limit_s=10)
    cluster.requeue(long, expedite=True)
    assert (cluster.state_of(long), cluster.state_of(brief)) == ("RUNNING", "PENDING")


def test_each_partition_holds_a_slot_for_its_own_overdue_job():
    partitions = [{"name": name, "nodes": name} for name in ("a", "b", "c")]
    cluster = responsive({"a": 4, "b": 4, "c": 4}, partitions=partitions)
    for name in "ab":
        cluster.submit(tasks=2, time_limit_s=DAY, partitions=[name])
    wide = [cluster.submit(tasks=4, time_limit_s=HOUR, partitions=[name]) for name in "aab"]
    cluster.advance(MIN_PATIENCE_S)
    late = [cluster.submit(time_limit_s=2 * DAY, partitions=[name]) for name in "abc"]
    assert [cluster.state_of(job) for job in late] == ["PENDING", "PENDING", "RUNNING"]
    cluster.advance(DAY)
    assert [cluster.start_of(job) for job in wide] == [DAY, DAY + HOUR, DAY]


def test_throttled_array_leaves_the_rest_of_the_node_to_others():
    cluster = responsive()
    array = cluster.submit(array="0-9", throttle=2, time_limit_s=DAY)
    cluster.advance(3 * MIN_PATIENCE_S)
    other = cluster.submit(tasks=2, time_limit_s=5 * DAY)
    assert cluster.states_of(array).count("RUNNING") == 2
    assert cluster.state_of(other) == "RUNNING"


def test_brief_job_does_not_wait_for_the_whole_of_an_old_array():
    cluster = responsive()
    cluster.submit(array="0-999", time_limit_s=HOUR)
    cluster.advance(DAY + 1)
    brief = cluster.submit(user="bob", time_limit_s=MINUTE)
    cluster.advance(HOUR)
    assert cluster.start_of(brief) == DAY + HOUR


def test_order_gives_the_line_in_which_jobs_start():
    cluster = responsive()
    cluster.submit(tasks=4, time_limit_s=MIN_PATIENCE_S + MINUTE)
    overdue = cluster.submit(tasks=4, time_limit_s=5 * HOUR, runs_for=10)
    cluster.advance(MIN_PATIENCE_S)
    long, short, brief = (
        cluster.submit(tasks=4, time_limit_s=limit_s, runs_for=10) for limit_s in (DAY, HOUR, 30)
    )
    line = line_of(cluster)
    cluster.advance(DAY)
    assert line == cluster.started[1:] == [brief, overdue, short, long]


def test_pass_looks_at_classes_and_not_at_every_job():
    partitions = [{"name": name, "nodes": name} for name in ("a", "b")]
    cluster = responsive({"a": 4, "b": 4}, partitions=partitions)
    cluster.submit(tasks=2, time_limit_s=DAY, partitions=["a"])
    cluster.submit(tasks=4, time_limit_s=DAY, partitions=["a"])
    cluster.advance(MIN_PATIENCE_S)
    with cluster.together():
        for _ in range(100):
            cluster.submit(tasks=4, time_limit_s=DAY, partitions=["a"])
            cluster.submit(time_limit_s=2 * DAY, partitions=["a"])
    scheduler = cluster.core.scheduler
    steps = list(scheduler.plugins.policy.run_pass(scheduler.begin(cluster.now_us)))
    assert not any(steps)
    assert 0 < len(steps) < 10


@pytest.mark.parametrize(
    "settings",
    [
        {"min_patience_s": 0},
        {"min_patience_s": -5},
        {"min_patience_s": "2h"},
        {"min_patience_s": True},
        {"min_patience_s": 100 * DAY},
        {"max_patience_s": MINUTE},
        {"max_patience_s": 10**12},
        {"patience": HOUR},
    ],
)
def test_nonsense_settings_are_refused(settings):
    config = {"scheduler": {"policy": "responsive"}, "settings": {"responsive": settings}}
    reply = responsive().ask(rq.Reconfigure(msgspec.convert(config, Config)), "root")
    assert reply.error
    assert reply.field == f"settings.responsive.{next(iter(settings))}"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("traces", ["KTH", pytest.param("KTH CTC", marks=pytest.mark.long)])
def test_half_the_slowdown_of_easy_and_about_its_longest_wait(shared_data, traces):
    config = Config(SchedulerConfig("responsive"))
    slowdown_ratios = []
    for name in traces.split():
        (path,) = (shared_data / "traces").glob(f"{name}*")
        trace, (slowdown, longest_wait) = read_trace(path), EASY[path.name]
        outcome = simulate(trace, pool(config, trace.cpus), load)
        assert outcome.max_wait <= 1.3 * longest_wait, name
        slowdown_ratios.append(outcome.mean_bounded_slowdown / slowdown)
    assert geometric_mean(slowdown_ratios) <= 0.5
