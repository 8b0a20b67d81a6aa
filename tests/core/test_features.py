"""Feature expressions and `--prefer`."""

import pytest

from tests.core.harness import Cluster

FEATURES = {"n1": "ab", "n2": "ac", "n3": "bc", "n4": "c"}


def four_nodes(policy="backfill"):
    sections = [{"names": name, "features": list(each)} for name, each in FEATURES.items()]
    return Cluster(dict.fromkeys(FEATURES, 1), nodes=sections, scheduler={"policy": policy})


@pytest.mark.parametrize(
    ("expression", "nodes"),
    [
        ("a", "n1 n2"),
        ("a|b&c", "n2 n3"),
        ("a|(b&c)", "n1 n2 n3"),
        ("a&b|c", "n1 n2 n3 n4"),
        ("a,c", "n2"),
        ("(a|b)&(b|c)&a", "n1 n2"),
        ("c&[a|b]", "n2 n3"),
        ("[(a&b)|(b&c)]", "n1 n3"),
    ],
)
def test_an_expression_is_read_from_left_to_right(expression, nodes):
    cluster = four_nodes()
    cluster.submit(array="0-3", constraint=expression)
    assert sorted(run.shares[0].node for run in cluster.state.runs.values()) == nodes.split()


def test_a_plain_or_mixes_and_brackets_do_not():
    cluster = four_nodes()
    assert "could never run" in cluster.refusal(constraint="[a|b]", min_nodes=3).error
    assert cluster.nodes_of(cluster.submit(constraint="a|b", min_nodes=3)) == ["n1", "n2", "n3"]


def test_brackets_take_the_alternative_that_has_room():
    cluster = four_nodes()
    cluster.submit(nodelist="n2")
    assert cluster.nodes_of(cluster.submit(constraint="[a|b]", min_nodes=2)) == ["n1", "n3"]


@pytest.mark.parametrize(
    ("expression", "count", "least"),
    [
        ("b*2", None, {"b": 2}),
        ("c*3", 4, {"c": 3}),
        ("[a*2&(b|c)*1]", 3, {"a": 2}),
        ("[a*2&b*2]", 3, {"a": 2, "b": 2}),
    ],
)
def test_a_count_is_a_least_number_of_nodes(expression, count, least):
    cluster = four_nodes()
    nodes = cluster.nodes_of(cluster.submit(constraint=expression, min_nodes=count))
    assert len(nodes) == (count or 2)
    for feature, number in least.items():
        assert sum(feature in FEATURES[node] for node in nodes) >= number


@pytest.mark.parametrize("field", ["constraint", "prefer"])
@pytest.mark.parametrize(
    ("expression", "character"),
    [
        ("a*2&b", 2),
        ("((a|b)&c)", 2),
        ("[a|b]&[c|d]", 7),
        ("(a*2)", 3),
        ("a*0", 3),
        ("&a", 1),
        ("a&", 3),
        ("!a", 1),
        ("a b", 2),
        ("(a|b", 5),
        ("[a|b", 5),
        ("([a|b])", 2),
        ("(a|b)*2", 6),
        ("[a*2&b]", 6),
        ("b&a*2", 4),
    ],
)
def test_a_malformed_expression_points_at_the_character(field, expression, character):
    reply = four_nodes().refusal(**{field: expression})
    message, excerpt, caret = reply.error.split("\n")
    assert message.startswith(f"invalid {field} at character {character}:")
    assert (excerpt, caret) == (f"  {expression}", " " * (character + 1) + "^")
    assert reply.field == f"demand.{field}"


def test_an_unknown_feature_is_refused_with_the_known_ones():
    assert "the cluster has a, b, c" in four_nodes().refusal(constraint="a&z").error


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])
def test_a_preference_replaces_the_constraint_and_falls_back_at_once(policy):
    cluster = four_nodes(policy)
    cluster.submit(nodelist="n[2-3]")
    jobs = [cluster.submit(constraint="a", prefer="c") for _ in range(2)]
    assert [cluster.nodes_of(job) for job in jobs] == [["n4"], ["n1"]]


def test_an_impossible_preference_is_passed_over_but_an_impossible_constraint_is_not():
    cluster = four_nodes()
    assert cluster.nodes_of(cluster.submit(constraint="b", prefer="a&b&c")) == ["n1"]
    assert "lack the features" in cluster.refusal(constraint="a&b&c", prefer="c").error
