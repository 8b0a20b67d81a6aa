"""Limits by user, partition, project and host."""

import pytest

from rota.engine.outlook.reports import limit_use
from rota.events.model import Hardware
from tests.core.harness import HOUR, MINUTE, Cluster, at
from tests.core.test_outlook import why

GB = 1024
GROUP = {"g": ["ann", "bob"]}
TOGETHER = {"name": "together", "users": ["g"], "cpus": 10}
EACH = {"name": "each", "per_user": ["g"], "cpus": 10}
TWO_EACH = {"name": "two-each", "per_user": ["all"], "jobs": 2}
policies = pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])


def limited(*limits, machines=None, **config):
    named = [{"name": f"rule{at}"} | limit for at, limit in enumerate(limits)]
    return Cluster(machines or {"n1": 32}, limits=named, **config)


@pytest.mark.parametrize(
    ("limits", "state"),
    [([TOGETHER], "PENDING"), ([EACH], "RUNNING"), ([TOGETHER, EACH], "PENDING")],
)
def test_a_group_is_counted_together_or_for_each(limits, state):
    cluster = limited(*limits, groups=GROUP)
    cluster.submit("ann", tasks=6)
    assert cluster.state_of(cluster.submit("bob", tasks=6)) == state
    assert cluster.state_of(cluster.submit("carol", tasks=12)) == "RUNNING"


@pytest.mark.parametrize("users", [["all", "~ann"], ["~ann", "ALL"], ["~ann"]])
def test_an_exclusion_wins_and_other_partitions_are_unaffected(users):
    cluster = limited(
        {"per_user": users, "partitions": ["short", "long"], "jobs": 2},
        partitions=[{"name": name} for name in ("short", "long", "other")],
    )

    def submit(user, partition):
        return cluster.state_of(cluster.submit(user, partitions=[partition]))

    bobs = [submit("bob", name) for name in ("short", "long", "short", "long", "other")]
    assert bobs == ["RUNNING", "RUNNING", "PENDING", "PENDING", "RUNNING"]
    assert {submit("ann", "short") for _ in range(4)} == {"RUNNING"}


def test_a_percentage_of_each_host():
    machines = {"small": Hardware(8, 64 * GB), "large": Hardware(8, 256 * GB)}
    cluster = limited({"per_host": ["all"], "memory_mib": "50%"}, machines=machines)
    jobs = [cluster.submit(memory_per_node_mib=40 * GB) for _ in range(4)]
    assert [cluster.nodes_of(job) for job in jobs[:3]] == [["large"]] * 3
    assert cluster.state_of(jobs[3]) == "PENDING"
    assert cluster.why(jobs[3]).obstacles[:2] == [
        "1 node is refused by limit rule0, which allows 128G of memory on each",
        "1 node is refused by limit rule0, which allows 32G of memory on each",
    ]
    assert cluster.nodes_of(cluster.submit(memory_per_node_mib=32 * GB)) == ["small"]


def test_a_percentage_of_the_cluster_rounds_down():
    cluster = limited({"per_user": ["all"], "cpus": "33.5%"}, machines={"n1": 4, "n2": 4})
    array = cluster.submit(array="0-3")
    assert cluster.states_of(array) == ["RUNNING"] * 2 + ["PENDING"] * 2


def test_groups_nest_and_a_member_of_two_counts_against_both():
    groups = {"lab": ["ann"], "dept": ["lab", "bob"]}
    cluster = limited({"users": ["lab"], "jobs": 2}, {"users": ["dept"], "jobs": 3}, groups=groups)
    anns, bobs = cluster.submit("ann", array="0-2"), cluster.submit("bob", array="0-1")
    assert cluster.states_of(anns) == ["RUNNING", "RUNNING", "PENDING"]
    assert cluster.states_of(bobs) == ["RUNNING", "PENDING"]


def test_a_project_includes_its_sub_accounts():
    accounts = [
        {"name": "science"},
        {"name": "physics", "parent": "science", "users": ["ann"]},
        {"name": "biology", "parent": "science", "users": ["bob"]},
        {"name": "arts", "users": ["carol"]},
    ]
    cluster = limited({"projects": ["science"], "jobs": 1}, accounts=accounts)
    states = [cluster.state_of(cluster.submit(user)) for user in ("ann", "bob", "carol")]
    assert states == ["RUNNING", "PENDING", "RUNNING"]


def test_a_job_without_a_project_does_not_escape_a_limit_on_all():
    cluster = limited({"per_project": ["all"], "jobs": 1})
    states = [cluster.state_of(cluster.submit(account=name)) for name in ("", "", "x")]
    assert states == ["RUNNING", "PENDING", "RUNNING"]


def test_a_full_host_only_removes_that_host():
    cluster = limited(
        {"per_host": ["n[1-2]"], "cpus": 2}, machines=dict.fromkeys(["n1", "n2", "n3"], 4)
    )
    assert [cluster.nodes_of(cluster.submit(cpus_per_task=2)) for _ in range(4)] == [
        ["n1"],
        ["n2"],
        ["n3"],
        ["n3"],
    ]


def test_a_job_spreads_out_to_stay_within_each_hosts_cap():
    cluster = limited(
        {"per_host": ["all"], "per_user": ["all"], "cpus": 2}, machines={"n1": 4, "n2": 4}
    )
    assert cluster.nodes_of(cluster.submit(tasks=4)) == ["n1", "n2"]
    assert cluster.nodes_of(cluster.submit("bob", tasks=3)) == ["n1", "n2"]


def test_hosts_counted_together_are_charged_the_jobs_part_on_them():
    machines = dict.fromkeys(["n1", "n2", "n3"], 4)
    cluster = limited({"hosts": ["big"], "cpus": 5}, machines=machines, groups={"big": ["n[1-2]"]})
    wide = cluster.submit(min_nodes=3, tasks_per_node=4)
    assert cluster.why(wide).obstacles == ["its nodes would together exceed limit rule0"]
    assert cluster.nodes_of(cluster.submit(min_nodes=2, tasks_per_node=4)) == ["n1", "n3"]


@pytest.mark.parametrize(
    ("cap", "demand"),
    [
        ({"gpus": 2}, {"gres": "gpu"}),
        ({"resources": {"gpu:a100": 2}}, {"gres": "gpu"}),
        ({"resources": {"fpga": 2}}, {"gres": "fpga"}),
        ({"resources": {"matlab": "50%"}}, {"licenses": "matlab"}),
        ({"memory_mib": 2 * GB}, {"memory_per_cpu_mib": GB}),
    ],
)
def test_any_resource_can_be_capped(cap, demand):
    cluster = limited(
        {"per_user": ["all"]} | cap,
        machines={"n1": Hardware(8, 8 * GB, "a100:4")},
        licenses={"matlab": 4},
        nodes=[{"names": "ALL", "resources": {"fpga": 4}}],
    )
    assert cluster.states_of(cluster.submit(array="0-2", **demand)) == [
        "RUNNING",
        "RUNNING",
        "PENDING",
    ]
    assert cluster.state_of(cluster.submit()) == "RUNNING"


def test_a_cap_on_one_type_of_gpu_leaves_the_others():
    machines = {"n1": Hardware(8, GB, "a100:2"), "n2": Hardware(8, GB, "a100:1,v100:1")}
    cluster = limited({"users": ["all"], "resources": {"gpu:a100": 0}}, machines=machines)
    assert cluster.run_of(cluster.submit(gres="gpu")).shares[0].resources["gpu:v100"] == 1


def test_a_whole_node_is_charged_in_full():
    cluster = limited({"per_user": ["all"], "cpus": 6}, machines={"n1": 8, "n2": 4})
    assert cluster.nodes_of(cluster.submit(exclusive=True)) == ["n2"]
    assert cluster.state_of(cluster.submit(tasks=3)) == "PENDING"


@policies
@pytest.mark.parametrize("selector", [{}, {"per_host": ["all"]}])
def test_a_user_at_a_limit_holds_up_nobody_else(policy, selector):
    cluster = limited(TWO_EACH | selector, machines={"n1": 4}, scheduler={"policy": policy})
    capped = [cluster.submit(time_limit_s=HOUR) for _ in range(5)]
    assert cluster.state_of(cluster.submit("bob", time_limit_s=2 * HOUR)) == "RUNNING"
    assert set(cluster.outlook().reasons().values()) == {"Limit"}
    cluster.advance(3 * HOUR)
    assert [cluster.start_of(job) / HOUR for job in capped] == [0, 0, 1, 1, 2]


def test_why_names_the_limit_and_foresees_the_start():
    cluster = limited(TWO_EACH)
    jobs = [cluster.submit(time_limit_s=minutes * MINUTE) for minutes in (10, 30, 60, 60)]
    found = cluster.why(jobs[2])
    assert found.obstacles == ["limit two-each allows 2 jobs for user alice, with 2 jobs in use"]
    assert (found.reason, found.in_the_way) == ("Limit", ["1"])
    assert cluster.outlook().expected_starts() == {3: at(10 * MINUTE), 4: at(30 * MINUTE)}


def test_backfill_does_not_use_up_the_cap_that_a_job_ahead_waits_for():
    cluster = limited(
        TOGETHER,
        groups=GROUP,
        machines={"n1": 16, "n2": 16},
        partitions=[{"name": "a", "nodes": "n1"}, {"name": "b", "nodes": "n2"}],
        priority={"fair_share": 0},
    )
    cluster.submit("ann", tasks=6, time_limit_s=HOUR)
    wide = cluster.submit("ann", tasks=10, time_limit_s=HOUR)
    long = cluster.submit("bob", partitions=["b"], time_limit_s=2 * HOUR)
    short = cluster.submit("bob", partitions=["b"], time_limit_s=HOUR)
    assert cluster.why(long).obstacles == [
        "limit together allows 10 CPUs, and what is left is promised to jobs ahead of it"
    ]
    cluster.advance(3 * HOUR)
    assert [cluster.start_of(job) / HOUR for job in (short, wide, long)] == [0, 1, 2]


def test_a_limit_neither_rejects_nor_kills_and_can_be_changed_live():
    cluster = Cluster({"n1": 16})
    running = cluster.submit(tasks=8)
    cluster.configure(limits=[EACH | {"per_user": ["all"], "cpus": 4}])
    reply = cluster.ask_to_submit("bob", tasks=6)
    assert "more than limit each allows" in reply.warnings[0]
    assert "cannot have 6 CPUs until that is changed" in cluster.why(reply.job_id).obstacles[0]
    assert cluster.state_of(running) == "RUNNING"
    assert cluster.state_of(cluster.submit()) == "PENDING"
    cluster.configure(limits=[EACH | {"per_user": ["all"]}])
    assert len(cluster.state.runs) == 3


def test_counters_are_found_again_after_a_restart():
    cluster = limited(TWO_EACH)
    array = cluster.submit(array="0-3")
    cluster.restart()
    cluster.finish("1_0")
    assert cluster.states_of(array) == ["COMPLETED", "RUNNING", "RUNNING", "PENDING"]


def test_use_is_reported_against_each_cap():
    cluster = limited(TWO_EACH, TOGETHER, {"per_host": ["all"], "gpus": "50%"}, groups=GROUP)
    cluster.submit("bob", tasks=3), cluster.submit("ann", array="0-2"), cluster.submit("eve")

    def rows(user=None):
        return [(r.name, r.user, r.resource, r.used, r.cap) for r in limit_use(cluster.state, user)]

    assert rows() == [
        ("two-each", "ann", "jobs", 2, 2),
        ("two-each", "bob", "jobs", 1, 2),
        ("two-each", "eve", "jobs", 1, 2),
        ("together", None, "cpus", 5, 10),
        ("rule2", None, "gpu", 0, "50%"),
    ]
    assert rows("eve") == [rows()[2], rows()[4]]


@pytest.mark.parametrize(
    ("limit", "field", "words"),
    [
        ({"jobs": 1}, "limits.0", "needs a selector"),
        ({"users": ["a"]}, "limits.0", "needs a cap"),
        ({"users": ["a"], "per_user": ["b"], "jobs": 1}, "limits.0.per_user", "not both"),
        ({"partitions": ["mian"], "jobs": 1}, "limits.0.partitions", "did you mean main?"),
        ({"hosts": ["n[2-1]"], "jobs": 1}, "limits.0.hosts", "must ascend"),
        ({"users": ["a"], "cpus": "150%"}, "limits.0.cpus", "at most 100"),
        ({"users": ["a"], "memory_mib": "lots"}, "limits.0.memory_mib", '"50%"'),
        ({"users": ["a"], "resources": {"matlb": 1}}, "limits.0.resources", "did you mean matlab?"),
        ({"users": ["a"], "resources": {"gpu": 1}}, "limits.0.resources", "use the key gpus"),
        ({"hosts": ["a"], "resources": {"matlab": 1}}, "limits.0.resources", "belongs to no host"),
    ],
)
def test_a_bad_limit_is_refused(limit, field, words):
    reply = Cluster().config_error(limits=[{"name": "x"} | limit], licenses={"matlab": 1})
    assert reply.field == field
    assert words in reply.error


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ({"a": ["b"], "b": ["a"]}, "contains itself: a > b > a"),
        ({"a": ["~b"]}, "write ~b where it is used"),
        ({"all": ["b"]}, "another name"),
        ({f"g{n}": [f"g{n - 1}"] for n in range(40)}, "32 deep"),
        ({f"g{n}": [f"g{n + 1}"] for n in range(5000)}, "32 deep"),
    ],
)
def test_a_bad_group_is_refused(groups, words):
    assert words in Cluster().config_error(groups=groups).error


@pytest.mark.parametrize(("named", "started"), [(["sci"], 1), (["sci", "phy"], 2), (["all"], 3)])
def test_sub_accounts_count_towards_the_nearest_account_that_is_named(named, started):
    parents = {"sci": None, "phy": "sci", "chem": "sci"}
    accounts = [{"name": name, "parent": each, "users": ["all"]} for name, each in parents.items()]
    cluster = limited({"per_project": named, "jobs": 1}, accounts=accounts)
    for name in parents:
        cluster.submit(account=name)
    assert len(cluster.started) == started


def test_a_name_that_is_probably_mistyped_is_doubted():
    limit = {
        "name": "typo",
        "users": ["labb", "ann", "zoe"],
        "hosts": ["gpuu", "n[1-9]"],
        "jobs": 1,
    }
    reply = Cluster({"n1": 32}).configure(
        limits=[limit], groups={"lab": ["ann"]}, preemption={"mode": "suspend"}
    )
    off, user, host = reply.warnings
    assert ("is off" in off, "group lab meant" in user, "gpuu" in host) == (True, True, True)


def test_why_names_the_limit_or_the_exemption_that_keeps_a_job_from_preempting():
    site = {"partitions": [{"name": "low"}, {"name": "high", "tier": 2}]}
    for config, words in (
        ({"limits": [{"name": "full", "per_host": ["all"], "cpus": 4}]}, "limit full"),
        ({"preemption": {"by": "tier", "exempt_s": 60}}, "sooner by preempting 1, from"),
    ):
        cluster = Cluster(**site | {"preemption": {"by": "tier"}} | config)
        cluster.submit(tasks=4)
        assert words in str(why(cluster, cluster.submit(partitions=["high"])).obstacles)
