"""A no-op array on Rota, Slurm and HyperQueue, one after another on this machine."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workload import CPUS, Workload
from tests import servers
from tests.cluster import Cluster

PRIVATE_SLURM = Path(__file__).with_name("private-slurm")
# An epilog removes a wait of one second after each completion.
SLURM_FASTEST = "Epilog=/bin/true\nEpilogMsgTime=1\n"
OWN_NETWORK = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'


def measure(directory, tasks, runs, submit, await_end):
    times = []
    for name, count in [("warm-up", CPUS), *((str(each), tasks) for each in range(runs))]:
        work = Workload(directory / name)
        with work.timed(count):
            job = submit(
                "--parsable", f"--array=1-{count}", f"--chdir={work.directory}", work.script
            )
        await_end(job.strip())
        times.append((work.ran_s, work.elapsed_s()))
    return times[1:]


def embedded(directory, tasks, runs, stores=()):
    with Cluster(directory, *stores) as cluster:

        def await_end(job):
            assert cluster.wait(job)["state"] == "COMPLETED"

        cluster.up(cpus=CPUS)
        return measure(
            directory, tasks, runs, lambda *words: cluster.run("submit", *words).stdout, await_end
        )


def kafka(directory, tasks, runs):
    with servers.servers(directory) as stores:
        return embedded(directory, tasks, runs, stores)


def slurm(directory, tasks, runs):
    home, extra = directory / "slurm", directory / "extra.conf"
    directory.chmod(0o711)  # munged insists that anyone can reach its socket.
    extra.write_text(SLURM_FASTEST)
    environment = os.environ | {"SLURM_CONF": str(home / "slurm.conf")}

    def command(*words):
        return subprocess.check_output(words, env=environment, text=True)

    def await_end(job):
        while command("squeue", "--noheader"):
            time.sleep(0.05)

    command(PRIVATE_SLURM, "start", home, "--tuned", "--cpus", str(CPUS), "--conf-extra", extra)
    try:
        return measure(directory, tasks, runs, lambda *words: command("sbatch", *words), await_end)
    finally:
        command(PRIVATE_SLURM, "stop", home)


def hyperqueue(directory, tasks, runs):
    peer = [sys.executable, "-m", "benchmarks.hyperqueue_peer", directory, str(tasks), str(runs)]
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", OWN_NETWORK, "sh"]
    subprocess.run(isolated + peer, check=True, capture_output=True)
    return json.loads((directory / "times.json").read_text())


SYSTEMS = {each.__name__: each for each in (embedded, hyperqueue, kafka, slurm)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=4000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    options = parser.parse_args()
    print("| System | Jobs/s until the last starts | Range | Until it shows as done |")
    print("|---" * 4 + "|")
    for name in options.only:
        with tempfile.TemporaryDirectory() as directory:
            times = SYSTEMS[name](Path(directory), options.tasks, options.runs)
        ran, done = ([options.tasks / each[at] for each in times] for at in (0, 1))
        started = f"{statistics.median(ran):.0f} | {min(ran):.0f} to {max(ran):.0f}"
        print(f"| {name} | {started} | {statistics.median(done):.0f} |", flush=True)


if __name__ == "__main__":
    main()
