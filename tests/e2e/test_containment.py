"""What a job is kept to. `make test-cgroup` runs these on a kernel that has cgroup v2."""

import os
import sys

import pytest

from tests.cluster import Cluster, eventually, is_alive
from tests.e2e.conftest import QUICK_KILL

PYTHON = f"{sys.executable} -S -c"
HOG = f"{PYTHON} 'import time; held = b\"x\" * (150 << 20); time.sleep({{}})'"
CORES = len(os.sched_getaffinity(0))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("node")) as cluster:
        cluster.up("--gpus", "a100:3", cpus=max(2, CORES), config=QUICK_KILL)
        yield cluster
        assert "Traceback" not in cluster.messages()


def has_cgroups(node):
    return node.json("nodes")[0]["containment"] == "cgroup"


def output(node, job):
    node.wait(job)
    return node.read(f"slurm-{job}.out")


def test_nodes_shows_which_is_in_force(node):
    wanted = os.environ.get("ROTA_TEST_CONTAINMENT", "cgroup" if has_cgroups(node) else "sampled")
    assert wanted in node.run("nodes").stdout
    assert ("/job." in output(node, node.submit("cat /proc/self/cgroup"))) == (wanted == "cgroup")


@pytest.mark.skipif(CORES < 2, reason="Needs two cores")
def test_jobs_get_cores_of_their_own(node):
    show = "grep Cpus_allowed_list /proc/self/status"
    both_run = "touch here$SLURM_JOB_ID; until [ $(ls here* | wc -l) = 2 ]; do sleep 0.02; done"
    jobs = [node.submit(f"nproc; {show}; {both_run}") for _ in range(2)]
    first, second = (output(node, job).splitlines() for job in jobs)
    assert (first[0], second[0]) == ("1", "1")
    assert first[1] != second[1]
    assert output(node, node.submit("nproc; rota run -n2 -c1 nproc", "-c2")) == "2\n1\n1\n"
    if has_cgroups(node):
        assert output(node, node.submit("taskset -c 0,1 nproc")) == "1\n"


@pytest.mark.parametrize(
    "command",
    ["{}", "{} & {} & wait", "(setsid {} &); sleep 60", "rota run {}; sleep 60"],
    ids=["alone", "together", "daemon", "step"],
)
def test_a_job_over_its_memory_ends_out_of_memory(node, command):
    memory = "--mem=200M" if "wait" in command else "--mem=100M"
    job = node.wait(node.submit(command.replace("{}", HOG.format(60)), memory))
    assert (job["state"], job["reason"]) == ("OUT_OF_MEMORY", "OutOfMemory")
    assert job["peak_memory_mib"] >= 100
    assert node.read(job["stdout"]).endswith("DUE TO MEMORY LIMIT ***\n")


def test_a_job_that_names_no_memory_is_not_killed_unless_the_site_sets_a_default(node):
    assert node.wait(node.submit(HOG.format(0.3)))["state"] == "COMPLETED"
    node.run(
        "config", "apply", node.write("small.toml", f"{QUICK_KILL}default_memory_per_cpu_mib = 100")
    )
    state = node.wait(node.submit(HOG.format(60)))["state"]
    node.run("config", "apply", "rota.toml")
    assert state == "OUT_OF_MEMORY"


def test_shared_pages_count_once_and_those_of_files_not_at_all(node):
    node.write(
        "sharing.py",
        "import mmap, os, time\n"
        "with open('large', 'w+b') as file:\n"
        "    file.truncate(150 << 20)\n"
        "    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\n"
        "sum(mapped[at] for at in range(0, len(mapped), 4096))\n"
        "held = b'x' * (50 << 20)\n"
        "os.fork(), os.fork(), time.sleep(0.7)\n",
    )
    in_memory = "tmpfs" in os.popen(f"stat -fc %T {node.work}").read()
    job = node.submit(f"{sys.executable} -S sharing.py", f"--mem={120 + 150 * in_memory}M")
    assert node.wait(job)["state"] == "COMPLETED"


def test_a_job_that_keeps_spawning_is_not_counted_twice(node):
    spawn = "os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)"
    node.write("spawner.py", f"import os\nheld = b'x' * (100 << 20)\nfor _ in range(999): {spawn}")
    assert (
        node.wait(node.submit(f"{sys.executable} -S spawner.py", "--mem=150M"))["state"]
        == "COMPLETED"
    )


def test_a_step_over_its_own_memory_ends_and_the_job_goes_on(node):
    job = node.submit(f"rota run --mem=50M {HOG.format(60)}; echo $?", "--mem=400M")
    assert output(node, job).endswith("the step ran out of memory\n137\n")


def test_cpu_time_and_peak_memory_are_recorded_for_the_whole_tree(node):
    burn = f'{PYTHON} \'import time\nwhile time.process_time() < 0.3: pass\nopen("burnt", "w")\''
    job = node.submit(
        f"(setsid {burn} &); {HOG.format(0.7)}; until [ -e burnt ]; do sleep 0.1; done"
    )
    ended = node.wait(job)
    assert ended["cpu_time_s"] >= 0.3
    assert 150 <= ended["peak_memory_mib"] < 250
    assert "peak memory" in node.run("show", job).stdout


@pytest.mark.parametrize("end", ["exits", "cancelled", "shepherd killed", "keeper killed"])
def test_a_daemon_dies_with_its_job_and_not_with_anothers(node, end):
    clean = "" if end == "shepherd killed" else "env -i"
    daemon = f"(setsid {clean} sh -c 'trap \"\" TERM HUP; echo $$; exec sleep 60' &)"
    job = node.submit(
        f"echo $PPID; {daemon}; until [ -e end$SLURM_JOB_ID ]; do sleep 0.02; done", "--no-requeue"
    )
    shepherd, pid = eventually(
        lambda: len(found := node.read(f"slurm-{job}.out").split()) == 2 and found
    )
    node.wait(node.submit("(setsid sleep 60 &)"))
    assert is_alive(pid)
    if end == "exits":
        node.write(f"end{job}", "")
    elif end == "cancelled":
        node.run("cancel", job)
    elif end == "shepherd killed":
        os.kill(int(shepherd), 9)
    else:
        node.kill("keeper")
    node.wait(job)
    assert not is_alive(pid) if "killed" not in end else eventually(lambda: not is_alive(pid))


def test_a_job_that_stops_its_shepherd_can_still_be_cancelled(node):
    job = node.submit("sleep 0.1; kill -STOP $PPID; echo done; sleep 60")
    eventually(lambda: node.read(f"slurm-{job}.out"))
    node.run("cancel", job)
    assert node.wait(job)["state"] == "CANCELLED"


def test_each_job_and_step_sees_its_own_gpus_and_others_see_none(node):
    show = 'echo "[$CUDA_VISIBLE_DEVICES]"'
    holder = node.submit(f"{show}; sleep 60", "--gpus=1")
    eventually(lambda: node.read(f"slurm-{holder}.out") == "[0]\n")
    inherited = {"CUDA_VISIBLE_DEVICES": "0,1,2"}
    assert output(node, node.submit(show, env=inherited)) == "[]\n"
    assert node.run("run", "sh", "-c", show, env=inherited).stdout == "[]\n"
    assert output(node, node.submit(show, "--gpus=2")) == "[1,2]\n"
    node.run("cancel", holder)
    tasks = node.run("run", "-ln2", "--gpus-per-task=1", "sh", "-c", show).stdout
    assert sorted(tasks.splitlines()) == ["0: [0]", "1: [1]"]
