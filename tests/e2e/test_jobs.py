"""Real processes, from submission to their end."""

import json
import os
import stat

import pytest

from rota.errors import Refusal
from tests.cluster import eventually, is_alive


def environment(cluster, *options, **keywords):
    job = cluster.submit("env -0", *options, **keywords)
    assert cluster.wait(job)["state"] == "COMPLETED"
    return dict(line.split("=", 1) for line in cluster.run("logs", job).stdout.split("\0") if line)


def test_a_jobs_whole_life_is_in_the_log(cluster):
    job = cluster.submit("echo out; echo err >&2", "-J", "life")
    (ended,) = cluster.json("wait", job)
    assert [ended[key] for key in ("id", "name", "state", "exit_code")] == [
        job,
        "life",
        "COMPLETED",
        0,
    ]
    assert cluster.read(f"slurm-{job}.out") == cluster.run("logs", job).stdout == "out\nerr\n"

    events = cluster.json("events")
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [event["time_us"] for event in events] == sorted(event["time_us"] for event in events)
    own = [event for event in events if event.get("job_id") == int(job)]
    assert [event["type"] for event in own] == [
        "JobSubmitted",
        "JobAllocated",
        "JobStarted",
        "JobCompleted",
    ]
    assert own[0]["by"] == ended["user"]
    assert own[0]["request_id"]
    assert own[1]["trigger"] == "job_arrived"
    assert cluster.json("history", job) == own
    assert job in [each["id"] for each in cluster.json("history")]


def test_secrets_stay_out_of_the_events_and_the_views(cluster):
    job = cluster.submit("echo wrapped-secret $TOKEN", env={"TOKEN": "variable-secret"})
    cluster.wait(job)
    assert cluster.read(f"slurm-{job}.out") == "wrapped-secret variable-secret\n"
    shown = [cluster.run(*command, "--json").stdout for command in (["events"], ["show", job])]
    assert "-secret" not in "".join(shown)
    for directory in (cluster.home.data, cluster.home.run):
        assert stat.S_IMODE(os.stat(directory).st_mode) == 0o700


@pytest.mark.parametrize(
    ("command", "exit_code", "signal", "status"), [("exit 3", 3, 0, 3), ("kill -9 $$", 137, 9, 1)]
)
def test_exit_code_or_signal(cluster, command, exit_code, signal, status):
    job = cluster.submit(command, "--wait", status=status)
    found = cluster.show(job)
    assert (found["state"], found["exit_code"], found["signal"]) == ("FAILED", exit_code, signal)


def test_files_arguments_and_directory(cluster):
    (cluster.work / "sub").mkdir()
    cluster.write("sub/in", "from stdin\n")
    cluster.write("sub/x.err", "kept\n")
    script = cluster.write(
        "files.sh", '#!/bin/bash\n#SBATCH -J x -e %x.err\ncat; pwd; printf "<%s>" "$@"; echo e >&2'
    )
    options = ("-D", "sub", "-i", "in", "-o", "%x-%5j-%%.out", "--open-mode=append")
    job = cluster.run(
        "submit", "--parsable", "-W", *options, script, "a b", "", "-t"
    ).stdout.strip()
    assert (
        cluster.read(f"sub/x-{int(job):05}-%.out") == f"from stdin\n{cluster.work}/sub\n<a b><><-t>"
    )
    assert cluster.run("logs", "--stderr", job).stdout == "kept\ne\n"


def test_a_script_saved_on_windows_runs_like_a_clean_one(cluster):
    script = cluster.write(
        "dos.sh", b"\xef\xbb\xbf#!/bin/sh\r\n#SBATCH -o dos.out\r\n\r\necho $((1+1))\r\n"
    )
    cluster.run("submit", "--wait", script)
    assert cluster.read("dos.out") == "2\n"


def test_a_script_on_standard_input_is_copied_at_submission(cluster):
    done = cluster.run("submit", "--wait", "--json", input="#!/bin/sh\necho piped\n")
    assert json.loads(done.stdout)["name"] == "sbatch"
    assert cluster.run("logs", json.loads(done.stdout)["id"]).stdout == "piped\n"


@pytest.mark.parametrize(
    ("options", "script", "cause"),
    [
        (["-o", "missing/out"], "#!/bin/sh\n", "missing/out: No such file or directory"),
        (["-D", "/missing"], "#!/bin/sh\n", "cannot enter /missing"),
        ([], "#!/missing/python\n", "with /missing/python: No such file"),
        (["-o", "pipe"], "#!/bin/sh\n", "pipe: No such device or address"),
    ],
)
def test_show_says_why_a_job_could_not_start(cluster, options, script, cause):
    if "pipe" in options:
        os.mkfifo(cluster.work / "pipe")
    job = cluster.run("submit", "--parsable", "-W", *options, input=script, status=1).stdout.strip()
    assert (cluster.show(job)["state"], cluster.show(job)["reason"]) == (
        "FAILED",
        "JobLaunchFailure",
    )
    assert cause in cluster.run("show", job).stdout


def test_slurms_variables(cluster):
    plain = environment(
        cluster, env={"SLURM_ARRAY_JOB_ID": "9", "SLURM_NTASKS": "9", "KEPT": "a=b\nc"}
    )
    assert plain["KEPT"] == "a=b\nc"
    assert plain["SLURM_JOB_ID"] == plain["SLURM_JOBID"]
    assert (plain["SLURM_CPUS_ON_NODE"], plain["CUDA_VISIBLE_DEVICES"]) == ("1", "")
    assert plain["SLURM_SUBMIT_DIR"] == str(cluster.work)
    assert not {"SLURM_ARRAY_JOB_ID", "SLURM_NTASKS", "SLURM_RESTART_COUNT"} & plain.keys()

    sized = environment(
        cluster, "-n2", "-c2", "--mem=1G", "--gpus=2", "--export=A=1,B", env={"B": "2", "C": "3"}
    )
    assert (sized["A"], sized["B"], "C" in sized) == ("1", "2", False)
    assert (sized["SLURM_NTASKS"], sized["SLURM_CPUS_ON_NODE"], sized["SLURM_MEM_PER_NODE"]) == (
        "2",
        "4",
        "1024",
    )
    assert sized["CUDA_VISIBLE_DEVICES"] == "0,1"


def test_a_job_starts_with_no_signal_ignored_or_blocked_and_no_stray_file(cluster):
    job = cluster.submit("grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd", "--wait")
    _, blocked, _, ignored, *descriptors = cluster.read(f"slurm-{job}.out").split()
    assert int(blocked, 16) == int(ignored, 16) & 0x7FFFFFFF == 0
    assert descriptors == ["0", "1", "2", "3"]


def test_time_limit_sends_term_and_then_kill(cluster):
    polite = cluster.send("trap 'echo term; exit 0' TERM; sleep 60 & wait", time_limit_s=1)
    stubborn = cluster.send("trap '' TERM; sleep 60", time_limit_s=1)
    assert [cluster.wait(polite)[key] for key in ("state", "exit_code")] == ["TIMEOUT", 0]
    said, note = cluster.read(f"slurm-{polite}.out").splitlines()
    assert (said, note[-21:]) == ("term", "DUE TO TIME LIMIT ***")
    assert [cluster.wait(stubborn)[key] for key in ("state", "signal")] == ["TIMEOUT", 9]


def test_a_warning_signal_comes_before_the_limit(cluster):
    job = cluster.submit("trap 'exit 7' USR1; sleep 60 & wait", "-t1", "--signal=B:USR1@59")
    assert cluster.wait(job)["exit_code"] == 7


def test_cancel_ends_every_process_but_gives_them_their_grace(cluster):
    trap = 'trap "sleep 0.3; echo saved; exit" TERM'
    saver = f"sh -c '{trap}; echo $$ >> pids; while :; do sleep 0.05; done'"
    job = cluster.submit(
        f"timeout 60 sh -c 'echo $$ >> pids; exec sleep 60' & {saver} 2>/dev/null & wait"
    )
    pids = eventually(lambda: len(found := cluster.read("pids").split()) == 2 and found)
    cluster.run("cancel", job)
    assert cluster.wait(job)["state"] == "CANCELLED"
    assert not any(map(is_alive, pids))
    assert "saved" in cluster.read(f"slurm-{job}.out")
    cluster.run("cancel", job)
    assert "there is no job 99999" in cluster.fails("cancel", 99999)


def test_cancelling_lists_and_everything(cluster):
    array, one, two = (cluster.submit("true", "-H", *each) for each in (["-a0-3"], [], []))
    cluster.run("cancel", f"{array}_[0,2],{one}")
    assert [job["id"] for job in cluster.json("queue", "-t", "pd")] == [f"{array}_[1,3]", two]
    assert "the states are" in cluster.fails("queue", "-t", "asleep", status=2)
    cluster.run("cancel", "--all")
    assert cluster.json("queue") == []


def test_wait_warns_of_a_dependency_that_can_never_be_met(cluster):
    waiter = cluster.start("wait", cluster.submit("true", f"-dafterok:{cluster.submit('false')}"))
    assert "can never be met" in waiter.stderr.readline()


def test_what_a_script_leaves_behind_ends_with_it(cluster):
    job = cluster.submit("sleep 60 & echo $!", "--wait")
    assert not is_alive(int(cluster.read(f"slurm-{job}.out")))


def test_output_cannot_go_to_the_keepers_own_files(cluster):
    assert "name a file" in cluster.fails("submit", "-o", "/dev/stdout", "--wrap", "true")


def test_logs_go_on_past_a_missing_file(cluster):
    job = cluster.submit("echo task $SLURM_ARRAY_TASK_ID", "-a0-1", "--wait")
    (cluster.work / f"slurm-{job}_0.out").unlink()
    done = cluster.run("logs", job, status=1)
    assert ("cannot read" in done.stderr, done.stdout.endswith("task 1\n")) == (True, True)


def test_hold_and_release(cluster):
    job = cluster.submit("true", "--hold")
    assert [(each["id"], each["reason"]) for each in cluster.json("queue")] == [
        (job, "JobHeldUser")
    ]
    cluster.run("release", job)
    assert cluster.wait(job)["state"] == "COMPLETED"
    assert cluster.history(job)[2]["trigger"] == "job_changed"
    assert "not pending" in cluster.fails("hold", job)


def test_requeue_from_inside_and_after_the_end(cluster):
    script = 'echo run${SLURM_RESTART_COUNT-}; [ "$SLURM_RESTART_COUNT" ] && exit 0; '
    job = cluster.submit(
        script + "trap '' TERM; rota requeue $SLURM_JOB_ID; exit 255", "--open-mode=append"
    )
    assert [cluster.wait(job)[key] for key in ("state", "attempt")] == ["COMPLETED", 2]
    cluster.run("requeue", job)
    assert cluster.wait(job)["attempt"] == 3
    lines = cluster.read(f"slurm-{job}.out").splitlines()
    assert [line for line in lines if "CANCELLED AT" not in line] == ["run", "run1", "run2"]
    assert "--no-requeue" in cluster.fails("requeue", cluster.submit("true", "--no-requeue"))


def test_an_array_keeps_its_step_and_throttle(cluster):
    task = "mkdir busy || exit 9; echo $SLURM_ARRAY_TASK_ID $SLURM_JOB_ID; sleep 0.05; "
    task += "rmdir busy; exit $((SLURM_ARRAY_TASK_ID == 4))"
    job = cluster.submit(task, "--array=1-7:3%1", "--wait", status=1)
    found = cluster.show(job)
    assert (found["state"], found["states"]) == ("FAILED", {"COMPLETED": 2, "FAILED": 1})
    outputs = [cluster.read(f"slurm-{job}_{index}.out").split() for index in (1, 4, 7)]
    assert outputs == [["1", str(int(job) + 1)], ["4", str(int(job) + 2)], ["7", job]]
    assert cluster.show(outputs[1][1])["id"] == f"{job}_4"


def test_a_huge_array_stays_ranges(cluster):
    job = cluster.submit("true", "--array=0-999999%5", "--hold")
    cluster.run("cancel", f"{job}_[10-999989]")
    cluster.run("release", f"{job}_3")
    cluster.wait(f"{job}_3")
    listed = {each["id"]: each["state"] for each in cluster.json("queue", "--all")}
    assert {key: state for key, state in listed.items() if key.startswith(f"{job}_")} == {
        f"{job}_3": "COMPLETED",
        f"{job}_[0-2,4-9,999990-999999%5]": "PENDING",
        f"{job}_[10-999989]": "CANCELLED",
    }
    assert len(cluster.history(job)) == 6


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("-c5", "at most 4 CPUs"),
        ("--mem=9G", "at most 8G"),
        ("--gres=gpu:3", "at most 2 GPUs"),
        ("-pmian", "did you mean main"),
    ],
)
def test_a_job_that_could_never_run_is_refused_with_its_line(cluster, option, cause):
    error = cluster.fails(
        "submit", cluster.write("big.sh", f"#!/bin/sh\n\n#SBATCH {option}\n").name
    )
    assert cause in error
    assert "big.sh:3" in error
    assert cluster.json("queue") == []


def test_a_repeated_request_is_answered_not_repeated(cluster):
    first, again = (cluster.submit("true", "--hold", "--request-id=once") for _ in range(2))
    assert [each["id"] for each in cluster.json("queue")] == [first] == [again]


def test_logs_can_be_followed_to_the_end(cluster):
    job = cluster.submit("echo one; sleep 0.5; echo two")
    assert cluster.run("logs", "--follow", job).stdout == "one\ntwo\n"


def test_events_can_be_followed(cluster):
    follower = cluster.start(
        "events", "--follow", "--json", "--after", cluster.json("status")["seq"]
    )
    job = cluster.submit("true", "--hold")
    assert json.loads(follower.stdout.readline())["job_id"] == int(job)
    follower.kill()


def test_a_name_cannot_drive_the_terminal(cluster):
    job = cluster.submit("true", "--hold", "-J", "a\x1b[2J\nb{}")
    for command in (["queue"], ["show", job], ["history", job], ["events"]):
        assert "\x1b" not in cluster.run(*command).stdout
    assert len(cluster.run("queue").stdout.splitlines()) == 2
    assert cluster.show(job)["name"] == "a\x1b[2J\nb{}"


@pytest.mark.parametrize("job", ["", "x", "1_", "1_[2-1]", "../status", "9" * 30, "1 2"])
def test_a_bad_job_id_gets_a_message(cluster, job):
    cluster.submit("true", "--hold")
    for command in ("show", "cancel", "wait"):
        assert cluster.fails(command, job).startswith("rota: error: ")


@pytest.mark.parametrize(
    "body",
    [
        {},
        [{"type": "Explode"}],
        [{"type": "Submit"}],
        [{"type": "Cancel", "job": 7}],
        [{"type": "Update", "job": "1", "changes": {"nice": 10**30}}],
        [{"type": "Schedule"}] * 1001,
    ],
)
def test_a_bad_request_is_refused_and_stops_nothing(cluster, body):
    with pytest.raises(Refusal, match="invalid request"):
        cluster.client._call("POST", "/v1/requests", body)
    assert cluster.wait(cluster.send("true"))["state"] == "COMPLETED"
