"""Partitions' roles, the orders of the queue, CPU sets, the sanity check and the job dump."""

import pytest

from rota.engine.outlook.dump import dump_jobs
from rota.events import requests as rq
from rota.events.model import Payload
from tests.core.harness import DAY, HOUR, MINUTE, Cluster, at, job_spec

ROUTED = [
    {"name": "submit", "role": "routing", "default": True},
    {"name": "small", "nodes": "n[1-4]", "max_nodes": 4},
    {"name": "big", "nodes": "n[5-68]", "max_nodes": 64},
]
SPECIAL = [{"name": "main"}, {"name": "vip", "role": "special", "users": ["boss"]}]
PRIME = {"prime_time": "08:00-17:00"}
policies = pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])


def nodes(count, cpus=1):
    return {f"n{number}": cpus for number in range(1, count + 1)}


def line(cluster):
    outlook = cluster.outlook()
    entries = outlook.scheduler.line(outlook.scheduler.begin(cluster.now_us))
    return list(dict.fromkeys(entry.job.id for entry in entries))


def full(count, now=0, **config):
    """One job of somebody else's holds every node."""
    cluster = Cluster(nodes(count), **config)
    cluster.advance(now)
    cluster.submit("root", min_nodes=count, time_limit_s=HOUR)
    return cluster


@policies
def test_a_job_is_routed_to_the_first_batch_partition_that_takes_it(policy):
    cluster = Cluster(nodes(68), partitions=ROUTED, scheduler={"policy": policy})
    jobs = [cluster.submit(min_nodes=count) for count in (2, 8, 2, 2)]
    assert [cluster.run_of(job).partition for job in jobs] == ["small", "big", "small", "big"]
    error = cluster.refusal(min_nodes=100).error
    assert "small allows at most 4 nodes" in error
    assert "big allows at most 64 nodes" in error


def test_routing_goes_by_ranges_access_and_limits_in_the_order_given():
    partitions = [
        {"name": "submit", "role": "routing", "routes_to": ["long", "wide", "staff", "rest"]},
        {"name": "rest"},
        {"name": "staff", "users": ["people", "~bob"]},
        {"name": "wide", "min_nodes": 2},
        {"name": "long", "min_time_s": DAY},
    ]
    limits = [{"name": "one", "per_user": ["all"], "partitions": ["staff"], "jobs": 1}]
    groups = {"people": ["alice", "bob"]}
    cluster = Cluster(nodes(8), partitions=partitions, limits=limits, groups=groups)
    jobs = [
        cluster.submit(time_limit_s=DAY),
        cluster.submit(time_limit_s=HOUR, min_nodes=2),
        *(cluster.submit(user, time_limit_s=HOUR) for user in ("alice", "alice", "bob")),
    ]
    assert [cluster.run_of(job).partition for job in jobs] == [
        "long",
        "wide",
        "staff",
        "rest",
        "rest",
    ]


def test_a_stopped_routing_partition_routes_nothing_and_a_draining_one_is_not_routed_to():
    cluster = Cluster(nodes(8), partitions=[ROUTED[0] | {"state": "down"}, *ROUTED[1:]])
    job = cluster.submit()
    assert cluster.why(job).reason == "PartitionDown"
    cluster.configure(partitions=[ROUTED[0], ROUTED[1] | {"state": "drain"}, ROUTED[2]])
    assert cluster.run_of(job).partition == "big"


def test_an_external_partitions_jobs_run_in_place_and_none_is_routed_there():
    partitions = [ROUTED[0], {"name": "ext", "role": "external", "nodes": "n5"}, ROUTED[1]]
    cluster = Cluster(nodes(5), partitions=partitions)
    assert cluster.states_of(cluster.submit(array="0-4"))[-1] == "PENDING"
    assert cluster.nodes_of(cluster.submit(partitions=["ext"])) == ["n5"]


@pytest.mark.parametrize(
    ("action", "where"), [("resubmit", "small"), ("none", None), ("rerun", "big")]
)
def test_the_restart_action_for_a_job_that_was_routed_and_is_pending_again(action, where):
    config = {"partitions": ROUTED, "scheduler": {"restart_action": action}}
    cluster = Cluster(nodes(8), **config)
    filler, job = cluster.submit(min_nodes=4), cluster.submit()
    cluster.finish(filler)
    cluster.configure(**config, limits=[{"name": "x", "partitions": ["big"], "jobs": 0}])
    cluster.agents["n5"].reboot(), cluster.restart()
    run = cluster.state.runs.get(job)
    assert (run and (run.partition, run.attempt)) == (where and (where, 2))


@policies
def test_special_jobs_go_first_and_the_largest_first(policy):
    cluster = full(4, partitions=SPECIAL, scheduler={"policy": policy})
    ordinary = cluster.submit(time_limit_s=60)
    small, large = (cluster.submit("boss", partitions=["vip"], min_nodes=n) for n in (1, 4))
    assert line(cluster) == [large, small, ordinary]
    assert "not open to user alice" in cluster.refusal(partitions=["vip"]).error


def test_special_jobs_ignore_prime_time_and_size_caps_but_not_dedicated_time():
    cluster = Cluster(
        partitions=[SPECIAL[0], SPECIAL[1] | {"routes_to": ["main"]}],
        calendar=PRIME | {"max_prime_s": 0, "small_job_nodes": 1, "large_max_time_s": 60},
        dedicated_times=[{"start": "2027-03-01 16:00", "end": "2027-03-01 19:00"}],
    )
    cluster.advance(9 * HOUR)
    fits, too_long = (
        cluster.submit("boss", partitions=["vip"], time_limit_s=n * HOUR) for n in (6, 7)
    )
    assert (cluster.run_of(fits).partition, cluster.why(too_long).reason) == (
        "main",
        "DedicatedTime",
    )


@policies
def test_starving_jobs_follow_the_special_ones_by_most_nodes_and_then_age(policy):
    config = {"priority": {"starving_after_s": 20 * MINUTE}, "scheduler": {"policy": policy}}
    cluster = full(4, partitions=SPECIAL, **config)
    old, wide, newer = (cluster.submit(min_nodes=n, nice=900, time_limit_s=DAY) for n in (1, 3, 1))
    cluster.advance(21 * MINUTE)
    fresh = cluster.submit(min_nodes=4, time_limit_s=60)
    special = cluster.submit("boss", partitions=["vip"])
    assert line(cluster) == [special, wide, old, newer, fresh]


@pytest.mark.parametrize(("after_s", "state"), [(None, "RUNNING"), (MINUTE, "PENDING")])
def test_easy_drains_for_every_starving_job_and_not_only_for_the_first(after_s, state):
    cluster = Cluster(
        nodes(4), scheduler={"policy": "easy"}, priority={"starving_after_s": after_s}
    )
    cluster.submit(nodelist="n[1-3]", time_limit_s=HOUR)
    cluster.submit(min_nodes=2, time_limit_s=HOUR)
    cluster.advance(2 * MINUTE)
    with cluster.together():
        cluster.update(2, nice=1)
        cluster.submit(min_nodes=2, time_limit_s=HOUR)
        cluster.advance(2 * MINUTE)
        long, short = (cluster.submit(time_limit_s=limit_s) for limit_s in (DAY, 10 * MINUTE))
    assert cluster.state_of(long) == state
    assert cluster.state_of(short) != state


def test_an_interactive_job_starves_sooner_in_prime_time():
    priority = {"starving_after_s": DAY, "interactive_starving_after_s": 5 * MINUTE}
    cluster = full(1, 9 * HOUR, priority=priority, calendar=PRIME)
    batch = cluster.submit()
    request = rq.Submit(job_spec(interactive=True, time_limit_s=10 * MINUTE), Payload(b""))
    interactive = cluster.do(request, "alice").job_id
    cluster.advance(15 * MINUTE)
    assert line(cluster) == [batch, interactive]
    cluster.advance(MINUTE)
    assert line(cluster) == [interactive, batch]


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill"])
def test_the_order_by_prime_time(policy):
    config = {"priority": {"order": "prime_time"}, "scheduler": {"policy": policy}}
    cluster = full(8, 16.5 * HOUR, calendar=PRIME, **config)
    a, b, c = (
        cluster.submit(min_nodes=n, time_limit_s=h * HOUR) for n, h in ((8, 4), (2, 1), (8, 1))
    )
    assert line(cluster) == [c, b, a]
    cluster.advance(0.5 * HOUR)
    assert line(cluster) == [c, a, b]
    cluster.advance(DAY)
    assert cluster.started[1:] == [c, a, b]


def with_usage(user, long_jobs, short_jobs, **config):
    cluster = Cluster(nodes(1), priority={"order": "usage"}, **config)
    for limit_s in [21 * MINUTE] * long_jobs + [20 * MINUTE] * short_jobs:
        cluster.finish(cluster.submit(user, time_limit_s=limit_s))
    return cluster


def test_the_order_by_usage():
    cluster = with_usage("y", 1, 5)
    filler = cluster.submit("root", time_limit_s=60)
    y1, y2 = (cluster.submit("y", time_limit_s=10 * MINUTE) for _ in range(2))
    x1, x2, x3 = (cluster.submit("x", time_limit_s=HOUR) for _ in range(3))
    assert line(cluster) == [x1, x2, y1, y2, x3]
    cluster.advance(5 * HOUR)
    assert cluster.started[-6:] == [filler, x1, x2, y1, y2, x3]


@pytest.mark.parametrize(("hours", "left"), [(2, 22.5), (1, 40 * 0.95**2)])
def test_usage_decays_daily_and_more_slowly_over_an_allocation(hours, left):
    accounts = [{"name": "a", "users": ["all"], "allocation_cpu_hours": hours}]
    cluster = with_usage("x", 3, 0, accounts=accounts)
    cluster.submit("x", time_limit_s=90 * MINUTE)
    cluster.advance(2 * DAY)
    cluster.submit("y")
    order = cluster.core.scheduler.indexes.usage_order
    assert order.usage("a/x", cluster.now_us) == pytest.approx(left)


def claiming(one, other, **options):
    return [{"name": "a", "cpu_set": one, "nodes": "n1"}, {"name": "b", "cpu_set": other} | options]


def test_cpu_sets_on_one_host_may_not_overlap():
    reply = Cluster().config_error(partitions=claiming("0x0F", "0x18"))
    assert reply.field == "partitions.1.cpu_set"
    assert reply.error.startswith("partitions a and b both claim CPU 3 on n1")
    assert Cluster().config_error(partitions=claiming("0-3", "3", role="external"))


@pytest.mark.parametrize(
    "partitions",
    [
        claiming("0x0F", "0x18", nodes="n2"),
        claiming("0x0F", "0xF0"),
        claiming("0x0F", "0x18", role="dedicated"),
        [each | {"role": "external"} for each in claiming("0x0F", "0x18")],
    ],
)
def test_cpu_sets_that_are_not_in_conflict(partitions):
    cluster = Cluster({"n1": 8}, partitions=partitions)
    assert cluster.run_of(cluster.submit(tasks=4)).shares[0].cores == (0, 1, 2, 3)


def test_each_job_gets_its_own_cpus_of_the_set_and_other_partitions_keep_off():
    cluster = Cluster({"n1": 8, "n2": 1}, partitions=[claiming("2-4,7", "")[0], {"name": "b"}])
    jobs = [cluster.submit(tasks=2, time_limit_s=HOUR + n) for n in range(3)]
    jobs += [cluster.submit(tasks=tasks, partitions=["b"]) for tasks in (4, 1)]
    assert cluster.why(jobs[2]).obstacles == [
        "1 node is full (n1): short of CPUs and CPUs in the set of a"
    ]
    assert "at most 4 CPUs in the set of a" in cluster.refusal(cpus_per_task=5).error
    cluster.advance(HOUR)
    launches = [
        each for agent in cluster.agents.values() for o in agent.orders for each in o.launch
    ]
    assert {launch.key[0]: launch.cores for launch in launches} == dict(
        zip(jobs, [(2, 3), (4, 7), (2, 3), (0, 1, 5, 6), ()], strict=True)
    )


def test_an_exclusive_job_takes_its_partitions_set_and_no_more():
    cluster = Cluster({"n1": 8}, partitions=claiming("0x0F", "0xF0"))
    shares = [
        cluster.run_of(cluster.submit(exclusive=True, partitions=[n])).shares[0] for n in "ba"
    ]
    assert [(s.resources, s.cores) for s in shares] == [
        ({"cpus": 4}, (4, 5, 6, 7)),
        ({"cpus": 4}, (0, 1, 2, 3)),
    ]


def test_a_partition_can_hand_out_whole_nodes_and_have_its_own_default_memory():
    partitions = [{"name": "a", "exclusive": True, "default_memory_per_cpu_mib": 100}]
    cluster = Cluster(partitions=partitions)
    assert cluster.run_of(cluster.submit()).shares[0].resources == {"cpus": 4, "memory_mib": 100}


@pytest.mark.parametrize(
    ("partition", "key", "words"),
    [
        ({"routes_to": ["main"]}, "routes_to", 'role = "routing"'),
        ({"role": "routing", "routes_to": ["mian"]}, "routes_to", "did you mean main?"),
        ({"role": "routing", "routes_to": ["p"]}, "routes_to", "p is routing"),
        ({"role": "routing", "nodes": "n1"}, "nodes", "its jobs run elsewhere"),
        ({"role": "special"}, "role", "list the users or accounts"),
        ({"min_nodes": 3, "max_nodes": 2}, "min_nodes", "above max_nodes"),
        ({"cpu_set": "3-1"}, "cpu_set", '"0-3,8"'),
        ({"cpu_set": "0-999999999"}, "cpu_set", "below 16384"),
    ],
)
def test_a_bad_partition_is_refused(partition, key, words):
    reply = Cluster().config_error(partitions=[{"name": "main"}, {"name": "p"} | partition])
    assert reply.field == f"partitions.1.{key}"
    assert words in reply.error


def warnings(cluster):
    return cluster.do(rq.Inspect()).details["warnings"]


def miscount_partition(indexes):
    indexes.capacity.in_partition["main"] += 1


def miscount_limit(indexes):
    next(iter(indexes.capacity.meters)).used[-1] += 1


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (miscount_partition, "running jobs in partition main says 3, and the list has 2"),
        (miscount_limit, "limit x's counter of jobs says 3, and the list has 2"),
        (lambda indexes: indexes.capacity.runs_on[0].clear(), "jobs on node n1 says 0"),
        (lambda indexes: indexes.queue.discard(3), "job 3 is free to start, and not in the queue"),
    ],
)
def test_a_wrong_counter_stops_all_starts_until_a_recount_ten_seconds_later(damage, words):
    limits = [{"name": "x", "users": ["all"], "jobs": 9}]
    cluster = Cluster(partitions=[{"name": "main"}, {"name": "other"}], limits=limits)
    cluster.submit(array="0-1"), cluster.submit(tasks=4, nice=100)
    damage(cluster.core.scheduler.indexes)
    cluster.tick()
    job = cluster.submit(partitions=["other"])
    (warning,) = warnings(cluster)
    assert warning.startswith("no job starts, since the sanity check failed")
    assert words in warning
    cluster.advance(5), cluster.tick(), cluster.advance(MINUTE)
    assert cluster.start_of(job) == 10
    assert "a recount mended it" in warnings(cluster)[0]


def test_starts_stay_stopped_while_the_state_itself_is_wrong():
    cluster = Cluster()
    cluster.submit()
    core = cluster.core
    core.state.nodes["n1"].used["cpus"] += 1
    core.handle("root", rq.Submit(job_spec(), Payload(b"#!")))
    for seconds in (0, 10, 40):
        core.advance_clock(at(seconds))
        core.handle("root", rq.Schedule())
        core.schedule()
        assert (len(core.state.runs), core.has_more_to_schedule) == (1, False)
    assert "CPUs in use on node n1 says 2, and the list has 1" in core.sanity.failure


def test_a_job_that_should_have_ended_is_reported():
    cluster = Cluster()
    cluster.agents["n1"].obeys_stop = False
    cluster.cancel(cluster.submit())
    cluster.advance(HOUR), cluster.tick()
    assert warnings(cluster) == ["job 1 should have ended long ago"]


def test_the_job_dump():
    partitions = [
        *SPECIAL,
        {"name": "ext", "role": "external"},
        {"name": "ded", "role": "dedicated"},
    ]
    priority = {"order": "prime_time", "starving_after_s": 20 * MINUTE}
    cluster = full(2, 9 * HOUR, partitions=partitions, priority=priority, calendar=PRIME)
    cluster.submit(time_limit_s=DAY, array="0-9")
    late = cluster.submit(time_limit_s=2 * HOUR, hold=True)
    cluster.submit(hold=True)
    cluster.advance(25 * MINUTE), cluster.release(late), cluster.advance(5 * MINUTE)
    cluster.do(rq.Submit(job_spec(interactive=True, time_limit_s=60), Payload(b"")), "bob")
    cluster.submit("boss", partitions=["vip"], min_nodes=2, time_limit_s=HOUR)
    cluster.submit(partitions=["ded"], time_limit_s=HOUR)
    assert dump_jobs(cluster.core.scheduler, cluster.now_us, "1.0") == DUMP
    assert "Prime time: not enforced" in dump_jobs(Cluster().core.scheduler, at(0), "1.0")


DUMP = """\
Sorted jobs at 2027-03-01 09:30:00 UTC
Rota 1.0 on host
Prime time: 2027-03-01 08:00:00 UTC to 2027-03-01 17:00:00 UTC (now)

Submit queues:
ID       STATE   OWNER  PARTITION  NODES  WALLTIME    QUEUED    ELIGIBLE   FLAGS
15       queued  boss   vip        2      01:00:00    00:00:00  00:00:00   High
2_[0-9]  queued  alice  main       1      1-00:00:00  00:30:00  00:30:00   Wait
14       queued  bob    main       1      00:01:00    00:00:00  00:00:00   Int
12       queued  alice  main       1      02:00:00    00:30:00  00:05:00*
13       held    alice  main       1      unlimited   00:30:00  -
Total: 5 jobs

External queues:
Total: 0 jobs

Dedicated queues:
ID  STATE   OWNER  PARTITION  NODES  WALLTIME  QUEUED    ELIGIBLE  FLAGS
16  queued  alice  ded        1      01:00:00  00:00:00  00:00:00  Ded
Total: 1 job
"""


def test_a_job_that_gives_only_its_tasks_counts_as_wide_as_it_must_be():
    partitions = [{"name": "main"}, {"name": "first", "role": "special", "users": ["alice"]}]
    cluster = Cluster(nodes(4), partitions=partitions)
    blocker = cluster.submit(min_nodes=4)
    cluster.submit(partitions=["first"], min_nodes=2)
    wide = cluster.submit(partitions=["first"], tasks=4)
    cluster.finish(blocker)
    assert cluster.started == [blocker, wide]
