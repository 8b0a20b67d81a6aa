"""`rota run` and `rota alloc`, over this machine's node and one that has joined."""

import fcntl
import os
import pty
import random
import select
import signal
import struct
import subprocess
import termios

import pytest

from tests.cluster import ROTA, Cluster, eventually, is_alive
from tests.e2e.conftest import QUICK_KILL

WHO = (
    "echo $SLURMD_NODENAME $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURM_NTASKS $SLURM_STEP_ID"
)
UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture(scope="module")
def two_nodes(stores, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("steps"), *stores) as cluster:
        cluster.listen().up(cpus=2, config=QUICK_KILL).join("zed")
        yield cluster
        cluster.run("verify")
        agent_log = cluster.work.with_name("zed.log").read_text()
        assert "Traceback" not in cluster.messages() + cluster.members["zed"].messages() + agent_log


@pytest.fixture
def pair(two_nodes):
    yield two_nodes
    (two_nodes.work / "go").unlink(missing_ok=True)
    eventually(lambda: not any(node["used"] for node in two_nodes.nodes().values()))


def last_job(cluster):
    return cluster.json("queue", "--all")[-1]


def running(cluster, *options, then="sleep 60", **keywords):
    """Returns once a task has printed its pid."""
    caller = cluster.start(
        "run", *options, "sh", "-c", f"{keywords.pop('first', ':')}; echo $$; {then}", **keywords
    )
    return caller, int(caller.stdout.readline())


def test_tasks_have_ranks_across_nodes_and_the_highest_code_is_the_jobs(pair):
    done = pair.run(
        "run", "-N2", "-n3", "--label", "sh", "-c", f"{WHO}; exit $SLURM_PROCID", status=2
    )
    here = min(pair.nodes())
    lines = sorted(done.stdout.splitlines())
    assert lines[0] == f"0: {here} 0 0 0 3 0"
    assert lines[1:] in (
        [f"1: {here} 1 1 0 3 0", "2: zed 2 0 1 3 0"],
        ["1: zed 1 0 1 3 0", "2: zed 2 1 1 3 0"],
    )
    assert "zed: task 2: exited with code 2" in done.stderr
    assert [last_job(pair)[key] for key in ("name", "state", "exit_code")] == ["sh", "FAILED", 2]


def test_steps_in_a_script_follow_one_another_or_share_the_job(pair):
    meet = "touch met$SLURM_STEP_ID; until [ -e met2 -a -e met3 ]; do sleep 0.02; done"
    job = pair.members["zed"].submit(
        f"rota run echo all; rota run -N1 -n1 -wzed sh -c '{WHO}'\n"
        f"rota run -n2 --exact sh -c '{meet}' & rota run -n2 --exact sh -c '{meet}' & wait\n"
        "rota run -n5 true; echo $?",
        "-n4",
        "--wait",
    )
    *lines, complaint, status = pair.run("logs", job).stdout.splitlines()
    assert (lines, status) == (["all"] * 4 + ["zed 0 0 0 1 1"], "1")
    assert "more processors requested than permitted" in complaint
    assert [each["type"] for each in pair.history(job)].count("StepEnded") == 4


def test_input_reaches_every_task_and_large_streams_arrive_whole(pair):
    data = random.Random(1).randbytes(6_000_000)
    with pair.write("input", data).open("rb") as source, pair.write("copy", "").open("wb") as sink:
        tasks = ["sh", "-c", "if [ $SLURM_PROCID = 1 ]; then cat; else cmp - input; fi"]
        assert pair.start("run", "-uN2", *tasks, stdin=source, stdout=sink).wait() == 0
    assert (pair.work / "copy").read_bytes() == data
    assert pair.run("run", "-lN2", "--input=1", "cat", input="a\nb").stdout == "1: a\n1: b\n"
    assert pair.run("run", "--input=none", "cat", input="a").stdout == ""


def test_lines_of_different_tasks_do_not_mix(pair):
    slowly = "for n in 1 2 3; do printf $SLURM_PROCID; sleep 0.03; done; echo"
    assert sorted(pair.run("run", "-n3", "sh", "-c", slowly).stdout.split()) == [
        "000",
        "111",
        "222",
    ]


def test_it_ends_with_its_tasks_although_the_input_stays_open(pair):
    assert pair.start("run", "true", stdin=subprocess.PIPE).wait() == 0


def test_each_task_can_have_a_file_and_appends_if_its_job_does(pair):
    pair.write("task-1", "before\n")
    pair.submit(
        "rota run -o task-%t sh -c 'echo $SLURM_PROCID >&2'", "-N2", "--open-mode=append", "--wait"
    )
    assert (pair.read("task-0"), pair.read("task-1")) == ("0\n", "before\n1\n")


def test_tasks_that_share_a_file_lose_no_line(pair):
    pair.write("shared.0", "old\n")
    pair.run(
        "run", "-ln4", "-o", "shared.%s", "-e", "errors.%N", "sh", "-c", "echo out; echo err >&2"
    )
    assert sorted(pair.read("shared.0").splitlines()) == [f"{rank}: out" for rank in range(4)]
    assert sorted(pair.read("errors.zed").splitlines()) == ["2: err", "3: err"]
    assert pair.run("run", "-o", "/dev/stdout", "echo", "through").stdout == "through\n"
    job = pair.submit("rota run -o nowhere/file touch never; rota run echo next", "--wait")
    assert pair.read(f"slurm-{job}.out").endswith("No such file or directory\nnext\n")
    assert not (pair.work / "never").exists()


def test_one_step_can_be_cancelled_and_limits_are_passed_on(pair):
    job = pair.submit("ulimit -Sn 500; rota run sh -c 'ulimit -Sn; sleep 60'; echo $?")
    eventually(lambda: pair.read(f"slurm-{job}.out") == "500\n")
    assert "no open step 1" in pair.fails("cancel", f"{job}.1")
    pair.run("cancel", f"{job}.0")
    assert pair.wait(job)["state"] == "COMPLETED"
    assert pair.read(f"slurm-{job}.out").endswith("137\n")
    job = pair.submit("ulimit -Ss 4321; rota submit -o stack --wait --wrap 'ulimit -Ss'", "--wait")
    assert pair.read("stack") == "4321\n"


def test_closed_streams_do_no_harm(pair):
    job = pair.submit("rota run echo lost >&- && rota run cat <&-", "--wait")
    assert pair.read(f"slurm-{job}.out") == ""


def test_a_huge_name_in_an_error_harms_nobody(pair):
    job = pair.submit("true", "-J", "x" * 4000, "-o", "%x" * 2000)
    assert pair.wait(job)["error"].endswith("File name too long")
    assert "cannot run" in pair.fails("run", "-J", "long", "y" * 100_000, status=2)


def test_what_cannot_run_is_named(pair):
    assert "cannot run nonesuch" in pair.fails("run", "nonesuch", status=2)
    assert "never run" in pair.fails("run", "-N3", "true")
    assert "expected none" in pair.fails("run", "--mpi=pmix", "true", status=255)
    assert "not running" in pair.fails("run", "true", env={"SLURM_JOB_ID": last_job(pair)["id"]})
    assert "name a program" in pair.fails("run", "-n1", status=255)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_the_tasks(pair, number):
    trap = f"trap 'exit 7' {number.name[3:]}"
    caller, _ = running(pair, "-wzed", first=trap, then="while :; do sleep 0.02; done")
    caller.send_signal(number)
    assert caller.wait() == 7


def test_rota_signal_and_the_warning_before_a_limit_choose_script_or_steps(pair):
    task = 'trap "echo step; exit" USR1; echo up; while :; do sleep 0.02; done'
    script = f"trap 'echo script' USR1; rota run sh -c '{task}'"
    job = pair.submit(script)
    eventually(lambda: pair.read(f"slurm-{job}.out"))
    pair.run("signal", "USR1", job)
    warned = pair.send(
        f"PATH={os.path.dirname(ROTA)}:$PATH; {script}",
        time_limit_s=60,
        warn_signal=10,
        warn_before_s=57,
        warn_steps=True,
    )
    pair.client.wait([job, warned])
    assert pair.read(f"slurm-{job}.out") == "up\nstep\nscript\n"
    assert pair.read(f"slurm-{warned}.out") == "up\nstep\n"


def test_one_bad_exit_can_end_all_tasks_and_a_closed_pipe_does(pair):
    assert pair.run("run", "-K", "-N2", "sh", "-c", "[ $SLURM_PROCID = 0 ] && sleep 60", status=137)
    caller = pair.start("run", "yes")
    caller.stdout.readline()
    caller.stdout.close()
    assert caller.wait() == 141


@pytest.mark.parametrize("place", ["here", "zed"])
def test_a_killed_caller_takes_its_job_along(pair, place):
    caller, pid = running(pair.members.get(place, pair), "-wzed")
    caller.kill()
    assert pair.wait(last_job(pair)["id"])["state"] == "CANCELLED"
    assert not is_alive(pid)


def test_a_cancelled_job_ends_its_caller_and_an_interrupted_caller_its_queued_job(pair):
    caller, _ = running(pair, "-n4")
    queued = pair.start("run", "true")
    assert "is queued" in queued.stderr.readline()
    queued.send_signal(signal.SIGINT)
    assert (queued.wait(), last_job(pair)["state"]) == (130, "CANCELLED")
    pair.run("cancel", "--all")
    assert caller.wait() == 143
    assert "the job was stopped" in caller.stderr.read()
    assert pair.wait(pair.json("queue", "--all")[-2]["id"])["exit_code"] == 143


def test_a_terminal_has_its_size_its_keys_and_its_modes_back(pair):
    master, slave = pty.openpty()
    seen, modes = b"", termios.tcgetattr(slave)

    def resize(rows):
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", rows, 99, 0, 0))

    def expect(text):
        nonlocal seen
        while text not in seen:
            assert select.select([master], [], [], 30)[0], seen
            seen += os.read(master, 4096)

    resize(31)
    caller = pair.start("run", "--pty", "-wzed", "sh", stdin=slave, stdout=slave, stderr=slave)
    os.write(master, b"stty size; tty\n")
    expect(b"31 99\r\n/dev/pts/")
    resize(42)
    caller.send_signal(signal.SIGWINCH)
    os.write(master, b"until stty size | grep 42; do :; done; sh -c 'echo ready$?; sleep 60'\n")
    expect(b"ready0")
    os.write(master, b"\x03")
    expect(b"^C")
    os.write(master, b"exit 5\n")
    assert (caller.wait(), termios.tcgetattr(slave)) == (5, modes)
    os.close(master), os.close(slave)


def test_an_allocation_lasts_for_its_command_or_shell(pair):
    done = pair.run(
        "alloc", "-N2", "sh", "-c", "echo $SLURM_NNODES; rota run echo task; exit 3", status=3
    )
    assert done.stdout == "2\ntask\ntask\n"
    assert [last_job(pair)[key] for key in ("state", "exit_code")] == ["FAILED", 3]
    pair.run("alloc", input="rota run true\n", env={"SHELL": "/bin/sh"})
    assert [last_job(pair)[key] for key in ("name", "state")] == ["interactive", "COMPLETED"]
    assert "is over" in pair.fails(
        "alloc", "sh", "-c", "rota cancel $SLURM_JOB_ID; exec sleep 60", status=143
    )


def test_logs_follows_a_job_on_another_node(pair):
    job = pair.submit(f"echo one; {UNTIL_GO}; echo two", "-wzed")
    follower = pair.start("logs", "-f", job)
    assert follower.stdout.readline() == "one\n"
    pair.write("go", "")
    assert follower.communicate() == ("two\n", "")


def test_a_step_loses_no_line_and_keeps_its_code_while_every_role_restarts(pair):
    count = "n=0; until [ -e go ]; do echo $((n += 1)); sleep 0.005; done; echo end $n; exit 6"
    job = pair.submit(f"rota run -l sh -c '{count}'", "-N2")

    def goes_on():
        before = pair.read(f"slurm-{job}.out").count("1: ")
        eventually(lambda: pair.read(f"slurm-{job}.out").count("1: ") > before + 5)

    for role in ("agent", "gateway", "controller"):
        goes_on()
        pair.kill(role)
    goes_on()
    pair.members["zed"].kill("agent")
    pair.run("down")
    pair.write("go", "")
    pair.up(cpus=2).join("zed")
    assert [pair.wait(job)[key] for key in ("exit_code", "attempt")] == [6, 1]
    lines = pair.read(f"slurm-{job}.out").splitlines()
    for rank in "01":
        *counted, last = (line[3:] for line in lines if line.startswith(rank))
        assert counted == [str(n + 1) for n in range(int(last.removeprefix("end ")))]
