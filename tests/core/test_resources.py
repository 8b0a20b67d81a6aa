"""What a job is given: nodes, tasks, memory, GPUs and licences."""

import pytest

from rota.events.model import Hardware
from tests.core.harness import HOUR, Cluster


def three_nodes():
    return Cluster({"n1": 4, "n2": 4, "n3": 4})


def gpu_nodes():
    return Cluster(
        {"g1": Hardware(16, 16384, "a100:2,v100:2"), "g2": Hardware(16, 16384, "4"), "n1": 4},
        nodes=[{"names": "n1", "resources": {"fpga": 2}}],
    )


def layout(cluster, job, resource="cpus"):
    return {share.node: share.resources.get(resource, 0) for share in cluster.run_of(job).shares}


def devices(cluster, job):
    return {share.node: share.gpu_devices for share in cluster.run_of(job).shares}


@pytest.mark.parametrize(
    ("demand", "cpus"),
    [
        ({}, {"n1": 1}),
        ({"tasks": 4}, {"n1": 4}),
        ({"tasks": 6}, {"n1": 3, "n2": 3}),
        ({"tasks": 3, "cpus_per_task": 3}, {"n1": 3, "n2": 3, "n3": 3}),
        ({"min_nodes": 2}, {"n1": 1, "n2": 1}),
        ({"min_nodes": 2, "tasks": 5}, {"n1": 3, "n2": 2}),
        ({"min_nodes": 2, "tasks_per_node": 2, "cpus_per_task": 2}, {"n1": 4, "n2": 4}),
        ({"tasks": 3, "tasks_per_node": 1}, {"n1": 1, "n2": 1, "n3": 1}),
        ({"min_nodes": 1, "max_nodes": 3, "tasks": 8}, {"n1": 4, "n2": 4}),
        ({"min_cpus_per_node": 3}, {"n1": 3}),
        ({"nodelist": "n[2-3]"}, {"n2": 1, "n3": 1}),
        ({"nodelist": "n3", "min_nodes": 2}, {"n1": 1, "n3": 1}),
        ({"exclude": "n[1-2]"}, {"n3": 1}),
        ({"exclusive": True, "min_nodes": 2}, {"n1": 4, "n2": 4}),
        ({"tasks": 4, "memory_per_cpu_mib": 2048}, {"n1": 2, "n2": 2}),
    ],
)
def test_tasks_are_laid_out_over_nodes(demand, cpus):
    cluster = three_nodes()
    assert layout(cluster, cluster.submit(**demand)) == cpus


def test_tasks_gather_what_is_left_on_several_nodes():
    cluster = three_nodes()
    cluster.submit(min_nodes=3, cpus_per_task=3)
    assert layout(cluster, cluster.submit(tasks=3)) == {"n1": 1, "n2": 1, "n3": 1}


@pytest.mark.parametrize(
    ("demand", "memory"),
    [
        ({"cpus_per_task": 2}, 200),
        ({"cpus_per_task": 2, "memory_per_cpu_mib": 300}, 600),
        ({"cpus_per_task": 2, "memory_per_node_mib": 300}, 300),
        ({"memory_per_node_mib": 0}, 4096),
    ],
)
def test_memory_is_per_cpu_per_node_or_all(demand, memory):
    cluster = Cluster(jobs={"default_memory_per_cpu_mib": 100})
    assert layout(cluster, cluster.submit(**demand), "memory_mib") == {"n1": memory}


def test_an_exclusive_job_waits_for_an_empty_node_and_keeps_it():
    cluster = Cluster()
    first, alone = cluster.submit(), cluster.submit(exclusive=True)
    assert cluster.state_of(alone) == "PENDING"
    cluster.finish(first)
    last = cluster.submit()
    assert [cluster.state_of(alone), cluster.state_of(last)] == ["RUNNING", "PENDING"]


@pytest.mark.parametrize(
    ("demand", "expected"),
    [
        ({}, {"n1": ()}),
        ({"gpus": "v100:1"}, {"g1": (2,)}),
        ({"gres": "gpu:3"}, {"g1": (0, 1, 2)}),
        ({"gpus_per_node": "a100:1,v100:2"}, {"g1": (0, 2, 3)}),
        ({"gres": "gpu:a100:1", "gpus_per_task": "v100:1"}, {"g1": (0, 2)}),
        ({"gpus_per_node": "1", "min_nodes": 2}, {"g1": (0,), "g2": (0,)}),
        ({"gpus_per_task": "2", "tasks": 4}, {"g1": (0, 1, 2, 3), "g2": (0, 1, 2, 3)}),
        ({"gpus": "6", "gpus_per_node": "3"}, {"g1": (0, 1, 2), "g2": (0, 1, 2)}),
        ({"gpus": "1", "exclusive": True}, {"g1": (0, 1, 2, 3)}),
    ],
)
def test_gpus_come_with_their_device_numbers(demand, expected):
    cluster = gpu_nodes()
    assert devices(cluster, cluster.submit(**demand)) == expected


def test_cpus_memory_and_tasks_may_follow_the_gpus():
    cluster = gpu_nodes()
    job = cluster.submit(gpus="2", cpus_per_gpu=4, memory_per_gpu_mib=1000, tasks_per_gpu=2)
    (share,) = cluster.run_of(job).shares
    assert (share.tasks, share.resources["cpus"], share.resources["memory_mib"]) == (4, 8, 2000)


def test_a_gpu_of_any_type_uses_up_its_type_and_comes_back():
    cluster = gpu_nodes()
    first, _ = cluster.submit(gpus="1"), cluster.submit(gpus="1")
    typed = cluster.submit(gpus="a100:1")
    assert cluster.state_of(typed) == "PENDING"
    cluster.finish(first)
    assert devices(cluster, typed) == {"g1": (0,)}


@pytest.mark.parametrize("before", ["a100:2,v100:2", "4"])
def test_devices_stay_taken_when_their_types_are_reconfigured(before):
    cluster = Cluster({"g1": Hardware(8, 8192, before)})
    holder = cluster.submit(gpus="2")
    cluster.configure(nodes=[{"names": "g1", "gpus": "v100:2,a100:2"}])
    job = cluster.submit(gpus="v100:2")
    assert cluster.state_of(job) == "PENDING"
    cluster.finish(holder)
    assert devices(cluster, job) == {"g1": (0, 1)}


@pytest.mark.parametrize("demand", [{"gres": "fpga"}, {"licenses": "matlab:2,ansys"}])
def test_named_resources_and_licences_run_out_and_come_back(demand):
    cluster = Cluster(
        nodes=[{"names": "n1", "resources": {"fpga": 2}}], licenses={"matlab": 5, "ansys": 9}
    )
    job = cluster.submit(array="0-2", **demand)
    assert cluster.states_of(job) == ["RUNNING", "RUNNING", "PENDING"]
    cluster.finish(f"{job}_0")
    assert cluster.state_of(f"{job}_2") == "RUNNING"


def test_a_site_with_more_kinds_of_resource_than_fit_a_machine_word_backfills():
    resources = {f"kind{number}": 10**9 for number in range(5)}
    cluster = Cluster(nodes=[{"names": "n1", "resources": resources}])
    cluster.submit(gres="kind4:600000000", time_limit_s=HOUR)
    cluster.submit(gres="kind4:1000000000")
    long, short = (cluster.submit(gres="kind4", time_limit_s=limit) for limit in (HOUR + 1, HOUR))
    assert [cluster.state_of(long), cluster.state_of(short)] == ["PENDING", "RUNNING"]
    assert cluster.errors == []


@pytest.mark.parametrize(
    ("demand", "words"),
    [
        ({"cpus_per_task": 17}, "at most 16 CPUs"),
        ({"memory_per_node_mib": 20480}, "20G of memory"),
        ({"min_nodes": 4}, "4 nodes"),
        ({"tasks": 37}, "room for 36 tasks in all"),
        ({"gpus": "5"}, "at most 4 GPUs"),
        ({"gpus": "h100:1"}, "1 h100 GPU"),
        ({"gres": "fpga:3"}, "at most 2 fpga"),
        ({"gres": "fpga,gpu"}, "too small"),
        ({"gres": "cpus:2"}, "an option of its own"),
        ({"gres": "gpu:"}, "at character 1"),
        ({"licenses": "matlab"}, "no licence 'matlab'"),
        ({"nodelist": "n2"}, "no node 'n2'"),
        ({"nodelist": "n[1-"}, "at character 2"),
        ({"nodelist": "n1", "exclude": "n1"}, "excluded"),
        ({"min_nodes": 3, "max_nodes": 2}, "runs backwards"),
        ({"min_nodes": 2, "tasks": 5, "tasks_per_node": 2}, "do not fit"),
        ({"memory_per_node_mib": 1, "memory_per_cpu_mib": 1}, "mutually exclusive"),
        ({"cpus_per_gpu": 2}, "needs a GPU request"),
        ({"gpus": "3", "gpus_per_node": "2"}, "disagree"),
    ],
)
def test_a_job_that_could_never_run_is_refused_with_the_reason(demand, words):
    assert words in gpu_nodes().refusal(**demand).error


def test_a_node_that_is_away_still_counts_at_submission():
    cluster = three_nodes()
    cluster.disconnect("n3")
    job = cluster.submit(min_nodes=3)
    cluster.connect("n3")
    assert cluster.state_of(job) == "RUNNING"
