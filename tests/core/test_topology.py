"""The flat, tree and block topologies."""

import pytest

from rota.engine.outlook.reports import branches
from rota.errors import Refusal
from tests.core.harness import HOUR, MINUTE, Cluster, at

TOP = [
    {"name": "s0", "nodes": "n[0-3]"},
    {"name": "s1", "nodes": "n[4-7]"},
    {"name": "top", "switches": "s[0-1]"},
]
BLOCKS = [{"name": f"b{n}", "nodes": f"n[{4 * n}-{4 * n + 3}]"} for n in range(4)]


def wired(count, busy=(), cpus=1, topology=None, **config):
    plugin = "tree" if "switches" in config else "block" if "blocks" in config else "flat"
    machines = {f"n{number}": cpus for number in range(count)}
    cluster = Cluster(machines, topology={"plugin": plugin} | (topology or {}), **config)
    for number in busy:
        cluster.submit(nodelist=f"n{number}", tasks=cpus, time_limit_s=HOUR + number)
    return cluster


def numbers(cluster, **demand):
    return [int(name[1:]) for name in cluster.nodes_of(cluster.submit(**demand))]


def address(cluster, name):
    return tuple(cluster.core.scheduler.indexes.site.address(name))


@pytest.mark.parametrize(
    ("count", "nodes"), [(1, [8]), (2, [5, 6]), (3, [0, 1, 2]), (5, [0, 1, 2, 3, 8])]
)
def test_flat_takes_the_run_of_neighbours_that_fits_best(count, nodes):
    cluster = wired(9, busy=[4, 7])
    assert numbers(cluster, min_nodes=count) == nodes
    assert address(cluster, "n5") == ("n5", "node")


@pytest.mark.parametrize("option", ["min_nodes", "tasks"])
@pytest.mark.parametrize(("count", "nodes"), [(2, [2, 3]), (3, [5, 6, 7]), (4, [2, 5, 6, 7])])
def test_a_job_gets_the_lowest_switch_with_room(option, count, nodes):
    assert numbers(wired(8, busy=[0, 1, 4], switches=TOP), **{option: count}) == nodes


def test_the_tightest_leaf_is_taken_so_that_whole_ones_stay_free():
    assert numbers(wired(8, busy=[4, 5], switches=TOP), min_nodes=1) == [6]


def test_a_job_on_one_node_joins_others_before_it_takes_an_idle_node():
    cluster = wired(8, busy=[4, 5], cpus=2, switches=TOP)
    cluster.submit(nodelist="n1")
    assert numbers(cluster, tasks=1) == [1]


def test_a_tree_address():
    cluster = wired(9, switches=TOP)
    assert address(cluster, "n5") == ("top.s1.n5", "switch.switch.node")
    assert address(cluster, "n8") == ("n8", "node")
    with pytest.raises(Refusal, match="there is no node 'n9'"):
        address(cluster, "n9")


def test_several_switches_on_one_level_are_a_range():
    spines = [{"name": f"s{n}", "switches": "s[0-1]"} for n in range(4, 8)]
    assert address(wired(8, switches=TOP[:2] + spines), "n0")[0] == "s[4-7].s0.n0"


def test_each_node_of_a_job_is_told_its_address():
    cluster = wired(8, switches=TOP)
    cluster.submit(nodelist="n3,n4")
    for name, path in (("n3", "top.s0.n3"), ("n4", "top.s1.n4")):
        (launch,) = [each for orders in cluster.agents[name].orders for each in orders.launch]
        assert launch.variables["SLURM_TOPOLOGY_ADDR"] == path
        assert launch.variables["SLURM_TOPOLOGY_ADDR_PATTERN"] == "switch.switch.node"


def test_a_job_never_spans_switches_without_a_common_ancestor():
    cluster = wired(9, busy=[0, 1, 4, 5], switches=TOP[:2])
    assert "not under one switch" in cluster.refusal(min_nodes=5).error
    job = cluster.submit(min_nodes=3, time_limit_s=HOUR)
    found = cluster.why(job)
    assert "enough nodes have room, but not under one switch" in found.obstacles
    assert (found.expected_start_us, found.expected_nodes) == (at(HOUR), "n[0,2-3]")
    assert numbers(cluster, nodelist="n8") == [8]


def test_node_weights_override_the_topology():
    cluster = wired(8, switches=TOP, nodes=[{"names": "n0,n7", "weight": 0}])
    assert numbers(cluster, min_nodes=2) == [0, 7]


def test_a_constraint_can_lead_beyond_the_best_leaves():
    cluster = wired(8, switches=TOP, nodes=[{"names": "n0,n7", "features": ["x"]}])
    assert {0, 7} < set(numbers(cluster, min_nodes=3, constraint="x*2"))


@pytest.mark.parametrize(("asked_s", "waited_s"), [(None, 300), (60, 60), (HOUR, 300), (0, 0)])
def test_switches_waits_for_few_leaves_and_then_takes_any(asked_s, waited_s):
    cluster = wired(8, busy=[0, 1, 4], switches=TOP)
    job = cluster.submit(min_nodes=4, switches=1, switch_wait_s=asked_s)
    if waited_s:
        found = cluster.why(job)
        assert found.obstacles[-1].startswith("it holds out for at most 1 leaf switch until")
        assert found.expected_start_us == at(waited_s)
    cluster.advance(10 * MINUTE)
    assert cluster.start_of(job) == waited_s


def test_switches_takes_a_leaf_that_falls_free_in_time():
    cluster = wired(8, busy=[0, 1, 4], switches=TOP, topology={"max_switch_wait_s": 9 * HOUR})
    job = cluster.submit(min_nodes=4, switches=1)
    assert cluster.why(job).expected_nodes == "n[0-3]"
    cluster.advance(2 * HOUR)
    assert (cluster.start_of(job), cluster.nodes_of(job)) == (HOUR + 1, ["n0", "n1", "n2", "n3"])


def two_free_in_each_block():
    busy = [number for number in range(16) if number % 4 < 2]
    return wired(16, busy, blocks=BLOCKS, topology={"block_sizes": [4, 8, 16]})


def test_a_job_waits_for_one_block_of_the_smallest_size_that_holds_it():
    cluster = two_free_in_each_block()
    job = cluster.submit(min_nodes=3, time_limit_s=HOUR)
    assert "enough nodes have room, but not in one block of 4" in cluster.why(job).obstacles
    assert cluster.why(job).expected_start_us == at(HOUR)
    assert address(cluster, "n1") == ("b0.n1", "block.node")


def test_segments_are_placed_independently():
    cluster = two_free_in_each_block()
    assert numbers(cluster, min_nodes=4, segment=2) == [2, 3, 6, 7]
    assert cluster.state_of(cluster.submit(min_nodes=3, segment=4)) == "PENDING"


def test_a_larger_job_sits_in_adjacent_blocks():
    cluster = wired(16, busy=[0, 1, 2, 15], blocks=BLOCKS)
    assert numbers(cluster, tasks=6) == [8, 9, 10, 11, 12, 13]
    assert cluster.state_of(cluster.submit(min_nodes=6)) == "PENDING"


def test_backfill_keeps_a_block_clear_for_the_job_that_waits_for_it():
    cluster = wired(8, busy=[0, 4, 5], blocks=BLOCKS[:2])
    wide = cluster.submit(min_nodes=4, time_limit_s=HOUR)
    long = cluster.submit(array="0-2", time_limit_s=5 * HOUR)
    assert cluster.states_of(long) == ["RUNNING", "RUNNING", "PENDING"]
    cluster.advance(HOUR)
    assert cluster.start_of(wide) == HOUR


@pytest.mark.parametrize(
    ("demand", "words"),
    [({"min_nodes": 5}, "do not divide into segments of 2"), ({"tasks": 6}, "give --nodes")],
)
def test_a_bad_segment_is_refused(demand, words):
    assert words in wired(16, blocks=BLOCKS).refusal(segment=2, **demand).error


@pytest.mark.parametrize("option", ["switches", "segment"])
def test_an_option_for_another_topology_is_warned_of(option):
    reply = wired(2).ask_to_submit(**{option: 1})
    assert reply.warnings[0].startswith(f"--{option} has no effect")


def test_ranking_orders_nodes_by_their_leaves():
    switches = [{"name": "s0", "nodes": "n1,n3"}, {"name": "s1", "nodes": "n2,n4"}, TOP[2]]
    ranked = wired(5, switches=switches, topology={"rank_nodes": True})
    assert numbers(ranked, min_nodes=4) == [1, 3, 2, 4]
    assert numbers(wired(5, switches=switches), min_nodes=4) == [1, 2, 3, 4]


def test_the_topology_can_be_changed_live():
    cluster = two_free_in_each_block()
    job = cluster.submit(min_nodes=3)
    cluster.configure(topology={"plugin": "flat"})
    assert cluster.state_of(job) == "RUNNING"


def test_the_report_has_the_tree_and_the_nodes_outside_it():
    top, rest = branches(wired(9, busy=[0], cpus=2, switches=TOP).state)
    assert (top.name, top.nodes, top.cpus, top.free_cpus) == ("top", "n[0-7]", 16, 14)
    assert [(leaf.name, leaf.free_cpus) for leaf in top.children] == [("s0", 6), ("s1", 8)]
    assert (rest.name, rest.nodes) == ("", "n8")


def chain(depth):
    return [TOP[0]] + [{"name": f"s{n + 1}", "switches": f"s{n}"} for n in range(depth)]


@pytest.mark.parametrize(
    ("plugin", "config", "words"),
    [
        ("tree", {}, "at least one [[switches]]"),
        ("flat", {"switches": TOP}, 'needs plugin = "tree"'),
        ("tree", {"switches": TOP[1:]}, "there is no switch 's0'"),
        ("tree", {"switches": TOP + TOP[:1]}, "s0 is defined twice"),
        ("tree", {"switches": [{"name": "s"}]}, "either nodes or switches"),
        ("tree", {"switches": [{"name": "s", "switches": "s"}]}, "below itself"),
        ("tree", {"switches": chain(16)}, "16 levels"),
        ("tree", {"switches": chain(2000)[::-1]}, "16 levels"),
        ("block", {"blocks": [*BLOCKS, {"name": "x", "nodes": "n0"}]}, "n0 is already in block b0"),
        ("block", {"blocks": BLOCKS, "sizes": [4, 12]}, "such as 8 instead of 12"),
        ("block", {"blocks": BLOCKS, "sizes": [8]}, "block b0 has only 4 nodes"),
    ],
)
def test_a_bad_topology_is_refused(plugin, config, words):
    sections = {key: value for key, value in config.items() if key != "sizes"}
    topology = {"plugin": plugin, "block_sizes": config.get("sizes", [])}
    assert words in Cluster().config_error(topology=topology, **sections).error
