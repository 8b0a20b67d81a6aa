"""The scheduler and its configuration, through the command line, on several real nodes."""

import os
import signal
import socket
import tomllib
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.cluster import eventually
from tests.e2e.conftest import QUICK_KILL

HOST = socket.gethostname().partition(".")[0]
SITE = f"""{QUICK_KILL}
[licenses]
solver = 2

[[nodes]]
names = "g[1-2]"
features = ["ib"]

[[partitions]]
name = "main"
nodes = "{HOST},g[1-2]"
default = true

[[partitions]]
name = "gpu"
nodes = "g[1-2]"
tier = 2
"""


@pytest.fixture(scope="module")
def running(running):
    running.run("config", "apply", running.write("site.toml", SITE))
    running.add_node("g1", "--cpus", 4, "--gpus", "a100:4")
    running.add_node("g2", "--cpus", 4, "--gpus", "a100:2,v100:2")
    return running


def reasons(cluster):
    return {job["id"]: job["reason"] for job in cluster.json("queue", "--state", "pending")}


def time_of(job, field):
    return datetime.fromisoformat(job[field])


def test_a_job_over_several_nodes_with_typed_gpus(cluster):
    variables = "$SLURM_JOB_NODELIST $SLURM_TASKS_PER_NODE $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"
    wide = cluster.submit(
        f"echo '{variables}' {variables}", "-N2", "-n4", "--gres=gpu:a100:2", "-W"
    )
    assert cluster.read(f"slurm-{wide}.out").split()[4:] == ["g[1-2]", "2(x2)", "g1", "0,1"]
    typed = cluster.submit("echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES", "--gpus=v100:2", "-W")
    assert cluster.read(f"slurm-{typed}.out") == "g2 2,3\n"


def test_why_gives_every_obstacle_with_numbers_and_names(cluster):
    first = cluster.submit("sleep 60", "-wg1", "--gpus=4", "-t10", "-Lsolver:2")
    second = cluster.submit("sleep 60", "-wg2", "--gpus=3", "-t20")
    ahead = cluster.submit("true", "-wg1", "--gpus=4", "-t5")
    job = cluster.submit("true", "--gpus=4", "-Cib", "-t5", "-Lsolver")
    answer = cluster.json("why", job)
    assert answer["needs"] == "1 CPU and 4 GPUs, with features ib, and 1 solver licence"
    assert answer["obstacles"] == [
        "0 of 2 solver licences are free",
        "1 node lacks the features",
        "2 nodes are full (g[1-2]): short of GPUs",
    ]
    assert (answer["position"], answer["in_the_way"], answer["expected_nodes"]) == (
        2,
        [first, ahead],
        "g1",
    )
    wait = time_of(answer, "expected_start") - time_of(cluster.show(first), "submitted")
    assert wait == timedelta(minutes=15)
    assert "number 2 in line" in cluster.run("why", job).stdout
    assert reasons(cluster) == {ahead: "Resources", job: "Priority"}
    starts = {each["id"]: each["expected_start"] for each in cluster.json("queue", "--start")}
    assert starts[job] == cluster.show(job)["expected_start"] == answer["expected_start"]
    assert cluster.json("why", second)["state"] == "RUNNING"


def test_test_only_says_when_and_where_and_changes_nothing(cluster):
    blocker = cluster.submit("sleep 60", "-pgpu", "-N2", "--exclusive", "-t30")
    cluster.await_start(blocker)
    seq = cluster.json("status")["seq"]
    now, later, never = (
        cluster.json("submit", "--test-only", "--wrap", "true", *options)
        for options in ([], ["-pgpu"], [f"-dafterok:{blocker}"])
    )
    assert (now["expected_nodes"], later["expected_nodes"]) == (HOST, "g1")
    assert time_of(later, "expected_start") - time_of(
        cluster.show(blocker), "submitted"
    ) == timedelta(minutes=30)
    assert (never["expected_start"], never["obstacles"]) == (
        None,
        [f"it waits for afterok:{blocker} (running)"],
    )
    assert "could never run" in cluster.fails("submit", "--test-only", "-N4", "--wrap", "true")
    assert cluster.json("schedule", "--dry-run") == []
    assert cluster.json("status")["seq"] == seq


def test_backfill_lets_only_a_short_job_pass(cluster):
    cluster.submit("sleep 60", "-wg1", "-c3", "-t10")
    wide, long, short = (
        cluster.submit("true", "-wg1", *options) for options in (["-c4"], ["-t11"], ["-t9"])
    )
    assert cluster.wait(short)["state"] == "COMPLETED"
    assert reasons(cluster) == {wide: "Resources", long: "Priority"}
    assert "promised to a job ahead" in cluster.run("why", long).stdout


def test_dependencies_and_update(cluster):
    gate = cluster.submit("exit $SLURM_ARRAY_TASK_ID", "-a0-1", "--hold")
    each = cluster.submit("true", "-a0-1", f"-daftercorr:{gate}")
    rescue = cluster.submit("true", f"-dafternotok:{gate}")
    error = cluster.fails("update", gate, f"--dependency=afterok:{rescue}")
    assert f"cycle: {gate} -> {rescue} -> {gate}" in error
    assert "afterok:1,x\n" in cluster.fails("submit", "-dafterok:1,x", "--wrap", "true")
    cluster.run("release", gate)
    cluster.client.wait([rescue, f"{each}_0"])
    assert reasons(cluster) == {f"{each}_1": "DependencyNeverSatisfied"}
    cluster.run("update", each, "--dependency=", "-J", "freed")
    assert [cluster.wait(each)[key] for key in ("state", "name")] == ["COMPLETED", "freed"]


def test_timers_start_a_job_and_end_another(cluster):
    job = cluster.submit("true", "--begin=now+2")
    late = cluster.submit("true", "--hold", "-t1", "--deadline=now+62")
    assert reasons(cluster)[job] == "BeginTime"
    assert [each["state"] for each in cluster.client.wait([job, late])] == ["COMPLETED", "DEADLINE"]
    assert cluster.history(job)[1]["trigger"] == "timer"


def test_reservations(cluster):
    user = cluster.show(cluster.submit("true", "-W"))["user"]
    create = ("reservation", "create")
    cluster.run(*create, "mine", "--nodes=g2", "--duration=60", f"--users={user}")
    cluster.run(
        *create,
        "theirs",
        "--nodes=g1",
        "--start=now+30minutes",
        "--duration=60",
        "--users=other",
        "--repeat=daily",
    )
    assert "overlap reservation mine" in cluster.fails(*create, "x", "--duration=5", "--users=a")
    listed = cluster.json("reservation", "list")
    assert [(each["name"], each["active"]) for each in listed] == [
        ("mine", True),
        ("theirs", False),
    ]
    inside = cluster.wait(cluster.submit("true", "--reservation=mine"))
    assert (inside["nodes"], inside["reservation"]) == ("g2", "mine")
    outside = cluster.submit("true", "-pgpu", "-t45")
    assert reasons(cluster) == {outside: "ReqNodeNotAvail"}
    assert "reserved by theirs" in cluster.run("why", outside).stdout
    for name in ("theirs", "mine"):
        cluster.run("reservation", "delete", name)
    assert cluster.wait(outside)["state"] == "COMPLETED"


def test_taking_nodes_out_of_service(cluster):
    job = cluster.submit("sleep 60", "-pgpu")
    cluster.run("node", "drain", "g1", "--reason", "new fan")
    assert [(n["state"], n["reason"]) for n in cluster.json("nodes") if n["name"] == "g1"] == [
        ("draining", "new fan")
    ]
    cluster.run("node", "down", "g1", "--reason", "smoke")
    eventually(lambda: cluster.show(job)["nodes"] == "g2")
    cluster.run("node", "resume", "g1")
    cluster.add_node("visitor").terminate()
    eventually(lambda: cluster.node_states()["visitor"] == "away")
    cluster.run("node", "remove", "visitor")
    assert cluster.node_states() == {"g1": "idle", "g2": "mixed", HOST: "idle"}


def test_show_gives_the_factors_of_priority(cluster):
    found = cluster.show(cluster.submit("true", "--hold", "--nice=7"))
    assert found["priority_factors"].keys() >= {"age", "fair_share", "partition", "qos", "size"}
    assert found["priority_factors"]["nice"] == -7
    assert found["priority"] == sum(found["priority_factors"].values())


def test_reconfiguration(fresh):
    fresh.up(config=SITE.replace('g[1-2]"\ntier', f'{HOST}"\nstate = "down"\ntier'))
    job = fresh.submit("true", "-pgpu")
    shown = fresh.run("config", "show").stdout
    assert tomllib.loads(shown)["licenses"] == {"solver": 2}
    fresh.run("config", "apply", fresh.write("shown.toml", shown))
    assert fresh.run("config", "show").stdout == shown

    seq = fresh.json("status")["seq"]
    for text, place in [("[scheduler]\npolicy = 'fifi'", "bad.toml:2"), ("[jobs\n", "line 1")]:
        assert place in fresh.fails("config", "apply", fresh.write("bad.toml", text))
    assert (fresh.json("status")["seq"], fresh.json("status")["warnings"]) == (seq, [])

    fresh.write("shown.toml", "[scheduler]\npolcy = 'fifo'")
    os.kill(fresh.home.pid_of("controller"), signal.SIGHUP)
    eventually(lambda: "was not changed" in str(fresh.json("status")["warnings"]))
    fresh.write("shown.toml", "[scheduler]\npolicy = 'fifo'")
    assert "edited and not applied" in fresh.run("status").stdout
    fresh.kill("controller")
    fresh.run("schedule")
    assert fresh.json("status")["policy"] == "backfill"

    os.kill(fresh.home.pid_of("supervisor"), signal.SIGHUP)
    eventually(lambda: fresh.json("status")["policy"] == "fifo")
    assert f"job {job}: partition gpu no longer exists" in str(fresh.json("status")["warnings"])
    fresh.run("down")
    assert reasons(fresh.up()) == {job: "PartitionConfig"}
    fresh.run("update", job, "-pmain")
    assert fresh.wait(job)["state"] == "COMPLETED"


def test_the_example_package_plugs_in_and_its_faults_are_contained(fresh, tmp_path):
    """Installed the way pip does it: its code and its entry points, on the path."""
    package = Path(__file__).parents[2] / "examples" / "rota-site-policy"
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    info = tmp_path / "site" / "rota_site_policy-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: rota-site-policy\nVersion: 1\n")
    project["entry-points"]["rota.plugins"]["gate"] = "faulty:Gate"
    project["entry-points"]["rota.policies"] |= {
        "raises": "faulty:Raises",
        "partial": "faulty:Gate",
    }
    (info / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
            for group, points in project["entry-points"].items()
        )
    )
    (info.parent / "faulty.py").write_text(FAULTY)
    path = {"PYTHONPATH": f"{info.parent}:{package}"}
    fresh.run("up", "--detach", "--cpus=3", *fresh.store_options, env=path)

    def apply(text, **options):
        return fresh.run("config", "apply", fresh.write("plugins.toml", text), **options)

    stack = "policy = 'smallest-first'\nplugins = ['user-cap']"
    apply(f"[scheduler]\n{stack}\n[settings.user-cap]\njobs = 1\n{QUICK_KILL}")
    blocker = fresh.submit("sleep 60")
    large, small = fresh.submit("true", "-c2"), fresh.submit("true")
    assert "plugin user-cap" in fresh.run("why", small).stdout
    fresh.run("cancel", blocker)
    ended = fresh.client.wait([small, large])
    assert time_of(ended[0], "ended") <= time_of(ended[1], "started")

    assert (
        "incomplete: it lacks run_pass" in apply("[scheduler]\npolicy = 'partial'", status=1).stderr
    )
    controller = fresh.home.pid_of("controller")
    apply("[scheduler]\npolicy = 'raises'")
    assert fresh.wait(fresh.submit("true"))["state"] == "COMPLETED"
    assert "ZeroDivisionError" in fresh.json("status")["plugin_errors"][0]
    assert fresh.home.pid_of("controller") == controller

    gated = "[scheduler]\nplugins = ['gate']\ninterval_s = {}\n[settings.gate]\npath = '{}'"
    apply(gated.format(3600, fresh.work / "open"))
    asked = fresh.submit("true")
    fresh.write("open", "")
    assert [each["id"] for each in fresh.json("schedule", "--dry-run")] == [asked]
    assert fresh.show(asked)["state"] == "PENDING"
    fresh.run("schedule")
    assert fresh.history(asked)[1]["trigger"] == "on_demand"

    apply(gated.format(1, fresh.work / "open2"))
    periodic = fresh.submit("true")
    fresh.write("open2", "")
    fresh.wait(periodic)
    assert fresh.history(periodic)[1]["trigger"] == "interval"


FAULTY = """
import os
from rota.engine.policies import Plugin, Policy

class Raises(Policy):
    def run_pass(self, cycle):
        yield 1 / 0

class Gate(Plugin):
    defaults = {"path": ""}

    def elect(self, entry, cycle):
        return None if os.path.exists(self.values["path"]) else "the gate is shut"
"""
