"""A site's policy on real processes, through the command line."""

import os
import socket
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.cluster import Cluster, eventually
from tests.e2e.conftest import QUICK_KILL

HOST = socket.gethostname().partition(".")[0]
SITE = f"""{QUICK_KILL}
[scheduler]
time_slice_s = 5

[preemption]
by = "tier"

[topology]
plugin = "tree"

[[switches]]
name = "top"
switches = "s[0-1]"

[[switches]]
name = "s0"
nodes = "{HOST}"

[[switches]]
name = "s1"
nodes = "far[1-2]"

[[partitions]]
name = "gang"
oversubscribe = 2
preempt_mode = "suspend"

[[partitions]]
name = "spot"
grace_s = 2

[[partitions]]
name = "high"
tier = 2

[[limits]]
name = "two-each"
per_user = ["all"]
partitions = ["high"]
jobs = 2
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("site")) as cluster:
        yield cluster.up(config=SITE)
        cluster.run("verify")
        assert "Traceback" not in cluster.messages()


def sleeper(cluster, *options):
    """Its id, and a function for the state of its process, if it has one yet."""
    job = cluster.submit("echo $$ > pid.$SLURM_JOB_ID; exec sleep 600", *options)

    def process_state():
        pid = cluster.read(f"pid.{job}").strip()
        return pid and Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]

    return job, process_state


def test_time_slices_really_stop_and_continue_the_processes(cluster):
    first, one = sleeper(cluster, "-c4")
    eventually(one)
    second, other = sleeper(cluster, "-c4")
    eventually(lambda: (one(), other()) == ("T", "S"))
    assert [job["id"] for job in cluster.json("queue", "-tS")] == [first]
    assert "takes turns" in cluster.run("why", first).stdout
    eventually(lambda: (one(), other()) == ("S", "T"))
    assert (cluster.show(second)["reason"], cluster.show(first)["suspended_s"] >= 4) == (
        "TimeSlice",
        True,
    )


def test_a_suspended_job_stays_stopped_across_a_restart_and_goes_on_afterwards(cluster):
    _, state = sleeper(cluster, "-c4")
    eventually(state)
    high = cluster.submit("sleep 600", "-phigh")
    eventually(lambda: state() == "T")
    cluster.kill("controller")
    cluster.await_start(high)
    assert state() == "T"
    cluster.run("cancel", high)
    eventually(lambda: state() == "S")


def test_a_victim_gets_term_at_once_and_kill_after_its_grace_time(cluster):
    script = "trap 'echo TERM' TERM; echo ready; while :; do sleep 0.1; done"
    low = cluster.submit(script, "-pspot", "-c4", "--open-mode=append", "-e/dev/null")
    eventually(lambda: cluster.read(f"slurm-{low}.out"))
    began = time.monotonic()
    cluster.submit("true", "-phigh", "-W")
    assert time.monotonic() - began >= 2
    eventually(lambda: cluster.read(f"slurm-{low}.out").split() == ["ready", "TERM", "ready"])
    (ended,) = [each for each in cluster.history(low) if each["type"] == "JobInterrupted"]
    assert (ended["state"], ended["signal"]) == ("PREEMPTED", 9)


def test_limits_are_shown_and_explained(cluster):
    array = cluster.submit("sleep 600", "-phigh", "--array=0-2", "-t10")
    (row,) = cluster.json("limits")
    assert (row["name"], row["used"], row["cap"]) == ("two-each", 2, 2)
    assert cluster.run("limits", "--user", row["user"]).stdout.split()[-4:] == [
        "jobs",
        "2",
        "2",
        "100%",
    ]
    assert "limit two-each allows 2 jobs" in cluster.run("why", f"{array}_2").stdout
    assert cluster.json("queue", "--start", "-tPD")[0]["expected_start"]
    assert f"{array}_2  queued" in cluster.run("schedule", "--dump").stdout


def test_the_topology_is_drawn_and_in_the_jobs_environment(cluster):
    job = cluster.submit(
        "echo $SLURM_TOPOLOGY_ADDR $SLURM_TOPOLOGY_ADDR_PATTERN", "--switches=1", "-W"
    )
    assert cluster.read(f"slurm-{job}.out") == f"top.s0.{HOST} switch.switch.node\n"
    lines = cluster.run("nodes", "--topology").stdout.splitlines()
    assert [line.split()[:2] for line in lines[1:]] == [["top", "1/1"], ["├─", "s0"], ["└─", "s1"]]


def test_the_calendars_files_a_cpu_set_and_the_dump(tmp_path):
    with Cluster(tmp_path) as cluster:
        days = ("weekday", "saturday", "sunday")
        always_prime = "".join(f"{day} all none\n" for day in days)
        today = datetime.now(UTC).timetuple().tm_yday
        holidays = cluster.write("holidays", always_prime + f"{(today + 100) % 365 + 1}\n")
        cpu = max(os.sched_getaffinity(0))
        config = f"""
            scheduler.dump_file = "{cluster.work}/dump"
            calendar.holidays_file = "{holidays}"
            calendar.max_prime_s = 0
            calendar.dedicated_command = "exit 3"
            partitions = [{{name = "main", cpu_set = "{cpu}"}}]
        """
        cluster.up(cpus=cpu + 1, config=config)

        def warnings():
            return " ".join(cluster.client.get("/v1/status")["warnings"])

        eventually(lambda: "dedicated_command failed with status 3" in warnings())
        job = cluster.submit("grep Cpus_allowed_list /proc/self/status", "-t1")
        eventually(lambda: f"\n{job}   queued" in cluster.read("dump"))

        cluster.write("holidays", "Christmas\n")
        eventually(lambda: f"{holidays}:1: expected a day of the year" in warnings())
        assert cluster.json("why", job)["reason"] == "PrimeTime"

        cluster.write("holidays", f"{always_prime}{today}\n{today % 365 + 1}\n")
        assert cluster.wait(job)["state"] == "COMPLETED"
        assert cluster.read(f"slurm-{job}.out").split()[1] == str(cpu)
        assert "holidays" not in warnings()
        cluster.run("verify")
