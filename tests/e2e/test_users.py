"""Two real users on a cluster of root's, with one node that has joined over TLS."""

import os
import subprocess

import pytest

from tests.cluster import Cluster, eventually
from tests.e2e.conftest import QUICK_KILL
from tests.users import public_directory


@pytest.fixture(scope="module")
def shared(people):
    with public_directory() as directory, Cluster(directory) as cluster:
        cluster.work.chmod(0o1777)
        cluster.listen().up(config=QUICK_KILL).join("far")
        yield cluster
        cluster.run("verify")
        assert "Traceback" not in cluster.messages() + cluster.members["far"].messages()


@pytest.fixture(params=["near", "far"])
def place(request, shared):
    """Where the users type, and the option that puts a job there."""
    if request.param == "far":
        return shared.members["far"], "-wfar"
    return shared, "-xfar"


def private_file(cluster, owner, name):
    path = cluster.write(name, "private\n")
    os.chown(path, owner.uid, -1)
    path.chmod(0o600)
    return path


def test_a_job_runs_as_its_submitter_with_their_groups_and_no_way_back(shared, place, people):
    (machine, where), ann = place, people[0]
    script = "id -un; id -Gn; grep -E '^(Uid|CapPrm)' /proc/self/status; ls /proc/self/fd"
    job = machine.submit(
        f"{script}; rota run sh -c 'id -un > /dev/stderr'", where, "--wait", user=ann
    )
    assert machine.run("logs", job, user=ann).stdout.split() == [
        *(ann.name, ann.name, ann.group),
        *("Uid:", *[str(ann.uid)] * 4, "CapPrm:", "0" * 16),
        *("0", "1", "2", "3"),  # The last is ls's own.
        ann.name,
    ]
    assert shared.show(job)["user"] == ann.name
    assert (shared.work / f"slurm-{job}.out").stat().st_uid == ann.uid


@pytest.mark.parametrize("option", ["--output", "--error", "--input"])
def test_a_link_to_another_users_file_is_opened_as_the_submitter(shared, people, option):
    ann, bob = people
    target = private_file(shared, bob, f"bobs{option}")
    (directory := shared.work / f"anns{option}").mkdir()  # Not sticky, so the kernel follows links.
    os.chown(directory, ann.uid, -1)
    assert ann.shell(f"ln -s {target} {directory}/link").returncode == 0
    job = shared.submit("cat; echo overwritten", f"{option}={directory}/link", user=ann)
    assert "Permission denied" in shared.wait(job)["error"]
    step = shared.fails("run", f"{option}={directory}/link", "cat", user=ann)
    assert "Permission denied" in step
    assert target.read_text() == "private\n"


def test_logs_reads_as_the_owner_even_if_the_file_has_become_a_link(shared, people):
    ann, bob = people
    job = shared.submit("true", "--wait", user=ann)
    (output := shared.work / f"slurm-{job}.out").unlink()
    output.symlink_to(private_file(shared, bob, "bobs-secret"))
    assert "Permission denied" in shared.fails("logs", job, user=ann)


def test_a_directory_is_entered_as_the_submitter(shared, people):
    (closed := shared.work / "closed").mkdir(0o700)
    job = shared.submit("true", f"--chdir={closed}", "-o/dev/null", user=people[0])
    assert shared.wait(job)["error"] == f"cannot enter {closed}: Permission denied"


def test_nobody_reads_or_changes_anothers_job(shared, place, people):
    (machine, where), (ann, bob) = place, people
    command = "echo $0 $$ > whereabouts; sleep 60 # sesame"
    job = machine.submit(command, where, user=ann, env={"SECRET": "sesame"})
    script, pid = eventually(lambda: shared.read("whereabouts").split())
    (shared.work / "whereabouts").unlink()
    assert "sesame" in ann.shell(f"cat {script}").stdout
    for path in (script, f"/proc/{pid}/environ", machine.home.data, machine.home.log_file):
        assert "Permission denied" in bob.shell(f"grep -r sesame {path}").stderr
    assert "alone" in machine.fails("logs", job, user=bob)
    for words in (["cancel"], ["requeue"], ["signal", "KILL"]):
        assert "only an operator" in machine.fails(*words, job, user=bob)
    assert f"is {ann.name}'s" in machine.fails("run", "--jobid", job, "id", user=bob)
    for words in (["show", job], ["history", job], ["queue"], ["status"], ["events"]):
        assert "sesame" not in str(machine.json(*words, user=bob))
    for words in (["verify"], ["down"], ["up"], ["node", "drain", "far", "--reason", "mine"]):
        machine.fails(*words, user=bob)
    machine.run("cancel", "--all", user=bob)
    assert shared.show(job)["state"] == "RUNNING"
    machine.run("cancel", "--all", user=ann)
    assert shared.wait(job)["state"] == "CANCELLED"


def test_nobody_attaches_to_anothers_step(shared, people):
    ann, bob = people
    job = shared.submit("sleep 60", "-xfar", user=ann)
    shared.await_start(job)
    probe = f"""
import asyncio, os
from rota.client import Client
from rota.engine.net.hello import Welcome
from rota.engine.net.wire import Link
from rota.engine.streams import Attach, ToCaller, ToNode
async def main():
    link = await Link.connect(Client().home.streams_socket)
    await link.next(Welcome)
    link.send(ToNode("{shared.show(job)["nodes"]}", Attach(({job}, 0, 1), 0, None, 0, 1000)))
    print(type((await link.next(ToCaller)).message).__name__)
asyncio.run(main())
"""
    shared.start("run", "--jobid", job, "sh", "-c", "echo up; sleep 60", user=ann).stdout.readline()
    for user, answer in ((bob, "Absent"), (ann, "Output")):
        environment = user.environment | {"ROTA_HOME": shared.home.path}
        words = [*user.switch, "python3", "-c", probe]
        assert subprocess.check_output(words, env=environment, cwd="/", text=True).strip() == answer
    shared.run("cancel", job)


def test_a_token_acts_as_its_user_from_anywhere_until_it_is_revoked(shared, people):
    ann, bob = people
    made = shared.json("token", "create", "--label", "laptop", user=ann)
    remote = {"ROTA_ADDRESS": made["address"], "ROTA_TOKEN": made["token"], "ROTA_HOME": "/nowhere"}
    job = shared.submit("id -un; echo [$ROTA_TOKEN$ROTA_ADDRESS]", "--wait", env=remote)
    assert shared.run("logs", job, env=remote).stdout == f"{ann.name}\n[]\n"
    assert shared.run("run", "-wfar", "id", "-un", env=remote).stdout == f"{ann.name}\n"
    assert "cannot issue another" in shared.fails("token", "create", env=remote)
    assert [each["label"] for each in shared.json("token", "list", user=ann)] == ["laptop"]
    assert shared.json("token", "list", user=bob) == []
    assert made["token"][-48:] not in shared.run("events").stdout

    attached = shared.start("run", "sh", "-c", "echo up; sleep 60", env=remote)
    attached.stdout.readline()
    assert "administrator" in shared.fails("token", "revoke", made["id"], user=bob)
    shared.run("token", "revoke", made["id"], user=ann)
    for words in (["queue"], ["submit", "--wrap", "true"], ["run", "true"]):
        assert "revoked" in shared.fails(*words, env=remote)
    assert "revoked" in attached.communicate()[1]
    shared.run("cancel", "--user", ann.name)


def test_a_cluster_that_a_user_starts_serves_only_that_user(people):
    ann, bob = people
    with public_directory() as directory, Cluster(directory) as cluster:
        os.chown(directory, ann.uid, -1)
        cluster.work.chmod(0o1777)
        cluster.up(user=ann)
        job = cluster.submit("setsid sleep 60 & rota run id -un", "--wait", user=ann)
        assert cluster.run("logs", job, user=ann).stdout == f"{ann.name}\n"
        assert "another user's" in cluster.fails("queue", user=bob)
        for words in (["queue"], ["submit", "--wrap", "true"]):  # Permissions do not stop root.
            assert f"serves only {ann.name}" in cluster.fails(*words)
