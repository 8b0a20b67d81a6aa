"""Workflows, schedules and outside facts, through the command line."""

import json
import time

import pytest

from tests.cluster import Cluster, eventually

ODD = ["a b", "$(touch owned)", "it's; `touch owned`\n\x1b[31m"]
PIPELINE = f"""
[jobs.train]
run = 'test -e fixed -o "$n" = 1; printf %s "$word" >> "word-$SLURM_ARRAY_TASK_ID"'
after = ["fetch"]
for_each = {{ word = {json.dumps(ODD)}, n = [1, 2] }}
gpus = 1

[jobs.fetch]
run = "echo $SECRET >> tries; test $(wc -l < tries) = 2"
retries = 2
retry_delay = 0

[jobs.report]
run = ["touch", "the report"]
after = "train"

[jobs.alert]
run = "echo $who >> alerts"
when = "failure"
env = {{ who = "ann" }}
"""


@pytest.fixture(scope="module")
def cluster(stores, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("flows"), *stores) as cluster:
        yield cluster.up("--gpus", "2")
        cluster.run("verify")
        assert "Traceback" not in cluster.messages()


def states(found):
    return {job["name"]: job["state"] for job in found["jobs"]}


def test_a_workflow_fails_is_resumed_and_keeps_its_secrets(cluster):
    path = cluster.write("pipeline.toml", PIPELINE)
    found = cluster.json("workflow", "run", path, "--wait", status=1, env={"SECRET": "s3cr3t"})
    assert states(found) == {
        "fetch": "COMPLETED",
        "train": "FAILED",
        "report": "UPSTREAM_FAILED",
        "alert": "COMPLETED",
    }
    assert "3/6" in cluster.run("workflow", "status", found["id"]).stdout
    cluster.write("fixed", "")
    assert cluster.json("workflow", "resume", found["id"], "--wait")["state"] == "COMPLETED"
    assert [cluster.read(f"word-{n}") for n in range(6)] == [word for word in ODD for _ in "12"]
    assert (cluster.read("tries"), cluster.read("alerts")) == ("s3cr3t\n" * 2, "ann\n")
    assert (cluster.work / "the report").exists()
    assert not (cluster.work / "owned").exists()
    assert '"fetch" -> "train";' in cluster.run("workflow", "graph", found["id"], "--dot").stdout
    events = cluster.run("events").stdout
    assert "WorkflowEnded" in events
    assert not any(secret in events for secret in ("s3cr3t", "wc -l", "owned"))


def test_a_refusal_names_the_job_and_key_and_a_cancellation_ends_all(cluster):
    text = '[jobs.a]\nrun = "sleep 60"\n[jobs.b]\nrun = "true"\nafter = ["a"]\n'
    before = cluster.json("workflow", "status")
    path = cluster.write("two.toml", text + "gpus = 9")
    assert "jobs.b.gpus: the job could never run" in cluster.fails("workflow", "run", path)
    assert cluster.json("workflow", "status") == before
    made = cluster.json("workflow", "run", cluster.write("two.toml", text))["id"]
    found = cluster.json("workflow", "cancel", made, "--wait")
    assert (found["state"], states(found)) == ("CANCELLED", dict.fromkeys("ab", "CANCELLED"))


def test_a_job_waits_for_a_signal_and_for_another_clusters_job(cluster, tmp_path):
    with Cluster(tmp_path) as other:
        token = other.listen().up().token()
        cluster.run("remote", "add", "other", other.address, input=f"{token}\r\n")
        theirs = other.send("true", dependency="signal:data")
        ours = cluster.send("true", dependency=f"afterok:{theirs}@other")
        lost = cluster.send("true", dependency="afterok:99@other", kill_on_invalid_dependency=True)
        assert cluster.wait(lost)["reason"] == "DependencyNeverSatisfied"
        assert cluster.show(ours)["reason"] == "Dependency"
        other.run("notify", "data")
        assert cluster.wait(ours)["state"] == "COMPLETED"
        assert token not in cluster.run("events").stdout
        assert [each["name"] for each in other.json("notify", "--list")] == ["data"]


def test_a_schedule_is_added_paused_and_removed(cluster):
    add = ("cron", "add", "night", "30 2 * * 0", "--time-zone", "Asia/Tokyo", "--json")
    added = json.loads(cluster.run(*add, "-c", "2", "--wrap", "true").stdout)
    tick = time.strptime(added["next_tick"], "%Y-%m-%dT%H:%M:%SZ")
    assert (tick.tm_wday, tick.tm_hour, tick.tm_min) == (5, 17, 30)
    assert "could never run" in cluster.fails(*add, "-c", "99", "--wrap", "true")
    cluster.run("cron", "pause", "night")
    assert "paused" in cluster.run("cron", "list").stdout
    cluster.run("cron", "remove", "night")
    eventually(lambda: cluster.json("cron", "list") == [])
