"""Joining, the site's scripts, reboots and full disks, with real agents."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from rota import tokens
from tests.cluster import Cluster, eventually, is_alive
from tests.e2e.conftest import QUICK_KILL

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
def head(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster.listen()
        logs = [path.read_text() for path in tmp_path.glob("**/*.log")]
        assert "Traceback" not in "".join(logs)


def test_a_node_joins_with_one_command_and_comes_back_with_none(fresh):
    fresh.listen().up(config="[[nodes]]\nnames = 'n2'\nmemory_mib = 123")
    token = fresh.token("--join")
    words = ("agent", "--join", fresh.address, "--token", token, "--name", "n2")
    agent = fresh.machine("n2").start(*words)
    eventually(lambda: fresh.has_agent("n2"))
    assert token not in Path(f"/proc/{agent.pid}/cmdline").read_text()
    assert [fresh.nodes()["n2"][key] for key in ("cpus", "memory_mib")] == [
        len(os.sched_getaffinity(0)),
        123,
    ]
    fresh.run("token", "revoke", token)
    fresh.run("node", "drain", "n2", "--reason", "new fan")

    agent.kill()
    fresh.run("down")
    fresh.up().join("n2")
    assert [fresh.nodes()["n2"][key] for key in ("state", "reason")] == ["drained", "new fan"]
    fresh.members["n2"].run("node", "resume", "n2")
    fresh.members["n2"].kill("agent")
    fresh.members["n2"].start(*words)  # As a service would, although the token is long gone.
    assert fresh.wait(fresh.submit("true", "-wn2"))["state"] == "COMPLETED"
    fresh.run("verify")


def test_joining_needs_the_right_token_server_and_name(head, tmp_path):
    head.up().join("n2")
    good, revoked = head.token("--join"), head.token("--join")
    head.run("token", "revoke", revoked)
    record = {
        "digest": tokens.digest_of(expired := tokens.mint(tokens.pin_of(good))),
        "kind": "join",
    }
    head.client.send("IssueToken", token=record | {"expires_us": int(time.time() * 1e6) + 200_000})
    with Cluster(tmp_path / "other") as impostor:
        impostor.listen().up()
        for address, token, name, message in [
            (impostor.address, good, "n3", "is not the cluster that this token is for"),
            (head.address, revoked, "n3", "revoked"),
            (head.address, expired, "n3", "expired"),
            (head.address, good[:-1] + "01"[good[-1] == "0"], "n3", "unknown"),
            (head.address, good[:-1], "n3", "not a whole token"),
            (head.address, head.token(), "n3", "port for nodes"),
            (head.address, good, "n2", "already a node n2"),
            ("a b:c", good, "n3", "invalid address"),
        ]:
            words = ("agent", "--join", address, "--token", token, "--name", name)
            assert message in head.machine("n3").fails(*words)
        remote = {"ROTA_ADDRESS": impostor.address, "ROTA_TOKEN": head.token()}
        assert "not the cluster" in head.fails("queue", env=remote)
        impostor.run("down")
        assert "no controller answers" in head.machine("n3").fails(
            "agent", "--join", impostor.address, "--token", good
        )
    assert "not a user's" in head.fails(
        "queue", env={"ROTA_ADDRESS": head.address, "ROTA_TOKEN": good}
    )
    assert "n3" not in head.nodes()


def test_a_removed_node_is_shut_out_until_it_joins_again(head):
    member = head.up().join("n2")
    head.run("node", "remove", "n2")
    assert member.agent.wait() == 1
    assert "revoked" in member.fails("agent")
    assert "n2" not in head.nodes()
    head.join("n2", "--join", head.address, "--token", head.token("--join"))
    assert head.wait(head.submit("true", "-wn2"))["state"] == "COMPLETED"


def test_nothing_listens_on_tcp_unless_asked_to(head):
    head.store_options = []
    assert "--listen" in head.up().fails("token", "create")
    pids = "|".join(f"pid={pid}," for pid in head.home.roles().values())
    assert subprocess.run(f"ss -ltnp | grep -E '{pids}'", shell=True).returncode == 1


def test_a_frozen_node_is_lost_and_ends_its_old_attempt_when_it_thaws(head):
    member = head.up(config=f"{QUICK_KILL}[scheduler]\nnode_timeout_s = 1").join("a1")
    head.run("node", "drain", here := max(head.nodes()), "--reason", "later")
    moved, failed = (head.submit("echo $$; sleep 60", *each) for each in ([], ["--no-requeue"]))
    pids = [
        eventually(lambda job=job: head.read(f"slurm-{job}.out")).strip() for job in (moved, failed)
    ]
    head.run("node", "resume", here)
    member.agent.send_signal(signal.SIGSTOP)
    assert head.wait(failed)["state"] == "NODE_FAIL"
    assert (head.node_states()["a1"], head.show(moved)["nodes"]) == ("down", here)
    member.agent.send_signal(signal.SIGCONT)
    eventually(lambda: head.node_states()["a1"] == "idle")
    assert not any(map(is_alive, pids))
    assert head.show(moved)["state"] == "RUNNING"


def test_the_sites_scripts_run_in_order_and_without_the_users_environment(head):
    note = (
        f"echo {{}} $SLURMD_NODENAME $SLURM_JOB_ID $SLURM_JOB_EXIT_CODE2 $OWN >> {head.work}/order"
    )
    kinds = ("controller_prolog", "prolog", "epilog", "controller_epilog")
    scripts = "".join(f"{kind} = 'sleep 0.1; {note.format(kind)}'\n" for kind in kinds)
    head.up(config=f"[scripts]\n{scripts}").join("zed")
    here = min(head.nodes())
    head.wait(head.submit("echo job >> order; exit 3", "-N2", env={"OWN": "leak"}))
    lines = head.read("order").splitlines()
    assert [lines[0], sorted(lines[1:3]), lines[3], sorted(lines[4:])] == [
        "controller_prolog 1",
        [f"prolog {here} 1", "prolog zed 1"],
        "job",
        ["controller_epilog 1 3:0", f"epilog {here} 1 3:0", "epilog zed 1"],
    ]


@pytest.mark.parametrize(
    ("scripts", "state", "reason"),
    [
        (
            "prolog = 'echo no scratch; exit 4'",
            "PENDING",
            "the prolog of job 1 exited with 4: no scratch",
        ),
        ("prolog = 'sleep 60'\ntimeout_s = 1", "PENDING", "the prolog of job 1 took more than 1 s"),
        ("epilog = 'exit 1'", "COMPLETED", "the epilog of job 1 exited with 1"),
    ],
    ids=["prolog", "timeout", "epilog"],
)
def test_a_failed_script_drains_its_node(head, scripts, state, reason):
    job = head.up(config=f"[scripts]\n{scripts}").submit("touch ran")
    eventually(lambda: "drained" in head.node_states().values())
    assert (head.json("nodes")[0]["reason"], head.show(job)["state"]) == (reason, state)
    assert (head.work / "ran").exists() == (state == "COMPLETED")


def test_a_job_can_be_cancelled_while_its_prolog_hangs(head):
    job = head.up(config=f"{QUICK_KILL}[scripts]\nprolog = 'sleep 60'").submit("touch ran")
    head.run("cancel", job)
    assert (head.wait(job)["state"], *head.node_states().values()) == ("CANCELLED", "idle")
    assert head.show(job)["exit_code"] is None


def test_a_node_is_closed_while_its_health_check_fails(head):
    head.write("sick", "the GPU fell off the bus\n")
    head.up(config=f"[health]\ncheck = '! cat {head.work}/sick 2>/dev/null'\ninterval_s = 1")
    job = head.submit("true")
    eventually(lambda: "fell off the bus" in head.run("why", job).stdout)
    (head.work / "sick").unlink()
    assert head.wait(job)["state"] == "COMPLETED"


def test_a_node_reboots_into_a_feature_and_on_request(head):
    config = f"""
        [scripts]
        reboot = 'echo "$SLURMD_NODENAME [$ROTA_FEATURES]" >> {head.work}/reboots; kill $PPID'
        [[nodes]]
        names = "n2"
        features = ["cache"]
        changeable_features = [["flat", "cache"]]
    """
    member = head.up(config=config).join("n2")
    job = head.submit("true", "--constraint=flat")
    assert member.agent.wait() == 0
    assert (head.node_states()["n2"], head.show(job)["state"]) == ("rebooting", "CONFIGURING")
    head.join("n2", "--rebooted")
    assert (head.wait(job)["state"], head.nodes()["n2"]["features"]) == ("COMPLETED", ["flat"])
    head.run("node", "reboot", "n2", "--reason", "new kernel")
    member.agent.wait()
    head.join("n2", "--rebooted")
    assert head.node_states()["n2"] == "idle"
    assert head.read("reboots") == "n2 [flat]\nn2 []\n"


@pytest.fixture
def small_disk(as_root, head):
    (path := Path(head.machine("n2").home.path)).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40M,mode=700", "spool", path], check=True)
    yield path
    head.machine("n2").__exit__()
    subprocess.run(["umount", "--lazy", path], check=True)


def fill(directory):
    subprocess.run(f"cat /dev/zero > {directory}/filler", shell=True, capture_output=True)
    assert shutil.disk_usage(directory).free == 0


def test_a_full_disk_drains_its_node_and_loses_no_exit(head, small_disk):
    member = head.up().join("n2", cpus=200)
    job = head.submit(
        f"{UNTIL_GO.replace('0.02', '0.5')}; echo >> ended; exit 5", "-wn2", "--array=1-150"
    )
    eventually(lambda: all(part["started"] for part in head.show(job)["parts"]))
    fill(small_disk)
    eventually(lambda: head.node_states()["n2"] == "draining")
    assert "disk" in head.nodes()["n2"]["reason"]
    waiting = head.submit("true", "-wn2")

    member.kill("agent")  # So the exits can be neither told nor written.
    head.write("go", "")
    eventually(lambda: len(head.read("ended")) == 150)
    head.join("n2", cpus=200)
    head.wait(job)
    assert {(part["exit_code"], part["attempt"]) for part in head.show(job)["parts"]} == {(5, 1)}
    assert head.show(waiting)["state"] == "PENDING"
    (small_disk / "filler").unlink()
    assert head.wait(waiting)["state"] == "COMPLETED"


def test_a_job_that_meets_a_full_disk_is_requeued_and_not_failed(head, small_disk):
    head.up(config="[health]\nmin_free_mib = 0").join("n2")
    fill(small_disk)
    job = head.submit("true", "-wn2")
    eventually(lambda: head.node_states()["n2"] == "drained")
    assert "No space left" in head.nodes()["n2"]["reason"]
    (small_disk / "filler").unlink()
    head.run("node", "resume", "n2")
    assert [head.wait(job)[key] for key in ("state", "attempt")] == ["COMPLETED", 2]
